import pytest

from fl_aver.corpus.annotated import Annotated
from fl_aver.errors import UserError
from tests.corpus.trees import load, put, reasons

TIERS = {
    "José": [(0, 1.5, "Angry"), (1.5, 3, ""), (3, 4.25, "sad")],
    "ben": [(0, 2, ""), (2, 4.25, "fear")],
    "words": [(0, 1, 'say ""no""'), (1, 2, "to"), (2, 3, "the"), (3, 4, "very"), (4, 4.25, "sad")],
}
EXPECTED = [("José", "anger", (0, 1.5)), ("ben", "fear", (2, 4.25)), ("José", "sadness", (3, 4.25))]


def textgrid(tiers=TIERS, short=False):
    lines = ["xmin = 0", "xmax = 4.25", "tiers? <exists>", f"size = {len(tiers)}", "item []:"]
    for number, (name, intervals) in enumerate(tiers.items(), 1):
        lines += [f"item [{number}]:", 'class = "IntervalTier"', f'name = "{name}"', "xmin = 0", "xmax = 4.25"]
        lines.append(f"intervals: size = {len(intervals)}")
        for index, (start, end, text) in enumerate(intervals, 1):
            lines += [f"intervals [{index}]:", f"xmin = {start}", f"xmax = {end}", f'text = "{text}"']
    if short:
        lines = [line.split(" = ")[-1].removeprefix("tiers? ") for line in lines if not line.endswith(":")]
    return 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + "".join(f"{line} \n" for line in lines)


EAF = """<?xml version="1.0" encoding="UTF-8"?>
<ANNOTATION_DOCUMENT AUTHOR="" DATE="2024-01-01T00:00:00+01:00" FORMAT="3.0" VERSION="3.0"
 xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="EAFv3.0.xsd">
<HEADER TIME_UNITS="milliseconds"><MEDIA_DESCRIPTOR MEDIA_URL="file:///C:/x/my%20talk.wav" TIME_ORIGIN="0"/></HEADER>
<TIME_ORDER>{slots}</TIME_ORDER>
<TIER TIER_ID="words" PARTICIPANT="José" LINGUISTIC_TYPE_REF="a">{first}{second}</TIER>
<TIER TIER_ID="emotion" PARENT_REF="words" LINGUISTIC_TYPE_REF="b">
 <ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a4" ANNOTATION_REF="a1"><ANNOTATION_VALUE>Angry</ANNOTATION_VALUE>
 </REF_ANNOTATION></ANNOTATION>
 <ANNOTATION><REF_ANNOTATION ANNOTATION_ID="a5" ANNOTATION_REF="a2"><ANNOTATION_VALUE>sad</ANNOTATION_VALUE>
 </REF_ANNOTATION></ANNOTATION>
</TIER>
<TIER TIER_ID="emotion@ben" LINGUISTIC_TYPE_REF="a">{third}</TIER>
</ANNOTATION_DOCUMENT>"""


def eaf():
    def aligned(number, start, end, text):
        return (
            f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="a{number}" TIME_SLOT_REF1="ts{start}" '
            f'TIME_SLOT_REF2="ts{end}"><ANNOTATION_VALUE>{text}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION></ANNOTATION>'
        )

    slots = "".join(f'<TIME_SLOT TIME_SLOT_ID="ts{ms}" TIME_VALUE="{ms}"/>' for ms in (0, 1500, 2000, 3000, 4250))
    first, second, third = aligned(1, 0, 1500, "No!"), aligned(2, 3000, 4250, "Oh."), aligned(3, 2000, 4250, "fear")
    return EAF.format(slots=slots, first=first, second=second, third=third)


@pytest.fixture
def read(tmp_path):
    def read(content, name="my talk.TextGrid", **fields):
        root = put(tmp_path / "data", "my talk.wav", "my talk.mp4")
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return load(Annotated(root=root, **fields), tmp_path)

    return read


def spans(listing):
    return [(u.speaker, u.emotion, u.span) for u in listing.utterances]


SAVED = {
    "long.TextGrid": textgrid(),
    "short.textgrid": textgrid(short=True),
    "utf-16.TextGrid": b"\xfe\xff" + textgrid().replace("\n", "\r\n").encode("utf-16-be"),
    "latin-1.TextGrid": textgrid().encode("latin-1"),
    "elan.eaf": eaf(),
}


@pytest.mark.parametrize("form", SAVED)
def test_each_interval_of_a_tier_of_emotions_is_a_span(read, form):
    listing = read(SAVED[form], f"my talk.{form.split('.')[1]}")
    assert spans(listing) == EXPECTED
    assert {(u.audio.suffix, u.video[0].suffix) for u in listing.utterances} == {(".wav", ".mp4")}
    assert list(reasons(listing)) == ["tier words"]


def test_a_setting_picks_the_tiers(read):
    assert spans(read(textgrid(), tiers=["b*"])) == EXPECTED[1:2]
    with pytest.raises(UserError, match="Did you mean 'ben'"):
        read(textgrid(), tiers=["benn"])
    with pytest.raises(UserError, match=r"Choose among words with dataset\.tiers"):
        read(textgrid({"words": TIERS["words"]}))


def test_elans_offset_of_the_recording_is_followed(read):
    assert read(eaf().replace('ORIGIN="0"', 'ORIGIN="500"'), "my talk.eaf").utterances[0].span == (0.5, 2)


def test_tiers_of_raters_vote_and_the_path_may_name_the_speaker(read):
    raters = textgrid(
        {f"rater {name}": [(0, 4.25, label)] for name, label in zip("ABC", ("sad", "sad", "fear"), strict=True)}
    )
    assert spans(read(raters)) == [("unknown", "sadness", (0, 4.25))]
    with pytest.raises(UserError, match="'rater B' does not name its speaker"):
        read(raters.replace("rater A", "anna"))
    assert spans(read(raters, pattern="{speaker} *")) == [("my", "sadness", (0, 4.25))]


def test_files_without_a_partner_and_damaged_ones_are_named(read, tmp_path):
    put(tmp_path / "data", "alone.wav", "lost.eaf", "bad.wav", "bad.eaf", "worse.wav", "worse.TextGrid")
    found = reasons(read(textgrid()))
    assert found["alone.wav"].startswith("has no .TextGrid") and found["lost.eaf"].startswith("no recording")
    assert "in ELAN" in found["bad.eaf"] and "in Praat" in found["worse.TextGrid"]


def annotate(root, files):
    for name, label in files.items():
        put(root, name).joinpath(name).write_text(textgrid({"anna": [(0, 4.25, label)]}))
    return root


def test_each_raters_own_file_is_a_vote(tmp_path):
    files = {"ann/talk.TextGrid": "sad", "bob/talk.TextGrid": "sad", "cy/talk.TextGrid": "fear"}
    listing = load(Annotated(root=annotate(put(tmp_path / "data", "talk.wav"), files)), tmp_path)
    assert spans(listing) == [("anna", "sadness", (0, 4.25))]
    assert list(listing.votes.values()) == [("fear", "sadness", "sadness")]


@pytest.mark.parametrize("place", ["{kind}/{person}/talk.{ending}", "{person}/{kind}/talk.{ending}"])
@pytest.mark.parametrize("second", ["wav", "mp4"])
def test_recordings_of_one_name_are_told_apart_by_their_folders(tmp_path, place, second):
    recordings = [
        place.format(kind="media", person=name, ending=ending) for name, ending in (("p1", "wav"), ("p2", second))
    ]
    files = {
        place.format(kind="notes", person=name, ending="TextGrid"): label
        for name, label in (("p1", "sad"), ("p2", "fear"))
    }
    root = annotate(put(tmp_path / "data", *recordings), files)
    read = {u.emotion: {u.audio, *u.video} for u in load(Annotated(root=root), tmp_path).utterances}
    assert read == {"sadness": {root / recordings[0]}, "fear": {root / recordings[1]}}
