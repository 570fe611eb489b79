import json

from fl_aver.corpus.utterance import Listing, Skipped, Utterance
from fl_aver.features.survey import survey
from tests.clips import tone, write_media, write_picture, write_sound, write_video


def take(speaker, emotion, **media):
    return Utterance(id=f"{speaker}/{emotion}", speaker=speaker, emotion=emotion, **media)


def test_a_survey_counts_what_decodes_and_sets_the_rest_aside(tmp_path):
    both, mute = write_video(tmp_path / "both.mkv", 2), write_video(tmp_path / "mute.mp4", 3, hertz=None)
    still, silent = write_picture(tmp_path / "a.png"), write_media(tmp_path / "silent.wav", 0 * tone())
    empty = tmp_path / "empty.png"
    empty.touch()
    utterances = (
        take("007", "anger", audio=both, video=(both,)),
        take("007", "fear", audio=mute, video=(mute,)),
        take("NA", "anger", audio=write_sound(tmp_path / "a.wav", 0.5)),
        take("NA", "fear", video=(still, still)),
        take("NA", "calm", text="Fine."),
        take("gone", "anger", audio=silent),
        take("gone", "sadness", video=(empty, still)),
    )
    found = survey(Listing(utterances, (Skipped("notes.txt", "not media"),))).as_json()
    assert json.loads(json.dumps(found)) == {
        "utterances": 5,
        "speakers": 2,
        "emotions": {"anger": 2, "calm": 1, "fear": 2},
        "modalities": {"audio": 2, "video": 3, "text": 1},
        "durations": {"total": 5.5, "min": 0.5, "median": 2, "max": 3},
        "per_speaker": {"007": {"anger": 1, "fear": 1}, "NA": {"anger": 1, "calm": 1, "fear": 1}},
        "skipped": [
            {"path": "notes.txt", "reason": "not media"},
            {"path": str(silent), "reason": "it holds silence"},
            {"path": str(empty), "reason": "the file is empty"},
        ],
    }


def test_names_are_shown_as_text(capsys):
    listing = Listing((take("[/bold]", ":smile:", text="a"), take("\x1b[2J", "[red]x", text="b")))
    survey(listing).show("[link=x]Title")
    shown = capsys.readouterr().out
    assert all(name in shown for name in ("[/bold]", ":smile:", "\\x1b[2J", "[red]x", "[link=x]Title"))
    assert "\x1b[2J" not in shown


def test_a_corpus_with_nothing_usable_still_lists_why(capsys):
    found = survey(Listing((), tuple(Skipped(f"{n}.wav", "it is empty") for n in range(45))))
    found.show("Broken")
    assert "And 5 more" in capsys.readouterr().out
    assert (found.as_json()["durations"], len(found.as_json()["skipped"])) == (None, 45)


def test_sites_are_shown_against_classes_and_modalities(tmp_path, capsys):
    heard = take("a", "anger", client="north", audio=write_sound(tmp_path / "a.wav", 0.5))
    found = survey(Listing((heard, take("b", "fear", client="south", text="Oh.")), notes=("Labels were mapped.",)))
    found.show("Two")
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    for row in ("Site north south", "With audio 1 -", "With text - 1", "anger 1 -", "fear - 1", "Labels were mapped."):
        assert row.split() in lines
    assert found.as_json()["sites"]["south"]["emotions"] == {"fear": 1}
