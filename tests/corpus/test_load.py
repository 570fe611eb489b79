import os
import shutil

import pytest

from fl_aver.corpus import digests
from fl_aver.corpus.folder import Folder
from fl_aver.errors import UserError
from tests.corpus.trees import LFS_STUB, labels, load, put, reasons

NAMES = [f"{speaker}/{emotion}/a.wav" for speaker in ("01", "02", "Zoë B") for emotion in ("anger", "très calme")]


@pytest.fixture
def root(tmp_path):
    return put(tmp_path / "clean", *NAMES)


def test_a_tree_as_it_comes_gives_the_utterances_of_a_clean_one(root, tmp_path):
    messy = tmp_path / "messy"
    inner = put(messy / "Download (1)" / "data", *NAMES, "01/anger/Thumbs.db", "01/anger/._a.wav", ".DS_Store")
    put(messy / "__MACOSX", "01/anger/b.wav")
    put(inner / "copy" / "data", *NAMES)
    (inner / "Zoë B").rename(inner / "Zoe\u0308 B")
    (inner / "loop").symlink_to(messy)
    for folder in (inner / "01" / "anger", inner):
        folder.chmod(0o555)

    clean, listing = load(Folder(root=root), tmp_path), load(Folder(root=messy), tmp_path)

    assert labels(listing) == labels(clean) == [(name, *name.split("/")[:2]) for name in NAMES]
    assert [u.content for u in listing.utterances] == [u.content for u in clean.utterances]
    assert not any("copy" in u.audio.parts for u in listing.utterances)
    assert sorted(entry.reason for entry in listing.skipped) == [f"a copy of {name}" for name in NAMES]


def test_a_video_is_listed_for_both_tracks_in_any_letter_case(tmp_path):
    root = put(tmp_path / "data", "a/ANGER/x.MP4", "a/Anger/y.WAV", "a/Anger/cover.jpg")
    listing = load(Folder(root=root), tmp_path)
    assert [(u.emotion, sorted(u.content)) for u in listing.utterances] == [
        ("anger", ["audio", "video"]),
        ("anger", ["audio"]),
    ]
    assert reasons(listing) == {"cover.jpg": "not a known type of recording"}


def test_a_name_that_is_no_text_can_still_be_written(tmp_path):
    listing = load(Folder(root=put(tmp_path / "data", "Zo\udceb/anger/a.wav", "\udceb.txt")), tmp_path)
    assert listing.utterances[0].id.encode() == rb"Zo\udceb/anger/a.wav"
    assert listing.skipped[0].path.encode().endswith(rb"\udceb.txt")


def test_defective_and_stray_files_are_skipped_with_their_reasons(root, tmp_path):
    put(root, "astray.wav", "01/anger/old/deep.wav")
    (root / "01/anger/empty.wav").touch()
    (root / "01/anger/stub.wav").write_text(LFS_STUB)
    (root / "01/anger/gone.wav").symlink_to("nowhere")
    os.mkfifo(root / "01/anger/pipe.wav")
    listing = load(Folder(root=root), tmp_path)
    assert [u.id for u in listing.utterances] == NAMES
    misfiled = "not filed as SPEAKER/EMOTION/FILE like the rest; move it, or describe the tree with dataset.pattern"
    assert reasons(listing) == {
        "astray.wav": misfiled,
        "deep.wav": misfiled,
        "empty.wav": "the file is empty",
        "stub.wav": "a Git LFS stub in place of the file; run 'git lfs pull'",
        "gone.wav": "cannot be read: No such file or directory",
        "pipe.wav": "not a regular file",
    }


@pytest.mark.parametrize("place", ["01/très calme/b.wav", "02/anger/b.wav"])
def test_copies_whose_labels_disagree_are_all_set_aside(root, tmp_path, place):
    shutil.copy(root / "01/anger/a.wav", root / place)
    listing = load(Folder(root=root), tmp_path)
    assert [u.id for u in listing.utterances] == NAMES[1:]
    assert ["filed as 01/anger and" in entry.reason for entry in listing.skipped] == [True, True]


def test_different_takes_of_one_name_get_different_ids(tmp_path):
    root = put(tmp_path / "data", "monday/a/anger/1.wav", "tuesday/a/anger/1.wav")
    assert [u.id for u in load(Folder(root=root), tmp_path).utterances] == ["a/anger/1.wav/#1", "a/anger/1.wav/#2"]


def test_selection_is_lenient_and_skips_nothing(root, tmp_path):
    listing = load(Folder(root=root, speakers=[1, "zoë b"], emotions=["Anger"]), tmp_path)
    assert [u.id for u in listing.utterances] == ["01/anger/a.wav", "Zoë B/anger/a.wav"]
    assert listing.skipped == ()


@pytest.mark.parametrize("names", [("03", "3", "3.0", "3,00"), ("P1", "P01", "p_1", "P 001")])
def test_spellings_of_one_speaker_are_one_speaker(tmp_path, names):
    root = put(tmp_path / "data", *(f"{name}/anger/a.wav" for name in (*names, "30", "P10", "1_0", "10")))
    listing = load(Folder(root=root), tmp_path)
    assert len({u.speaker for u in listing.utterances}) == 5
    assert all(name in listing.notes[0] for name in names)
    assert len(load(Folder(root=root, speakers=[names[1]]), tmp_path).utterances) == 4


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"emotions": ["angre"]}, "no 'angre'. Did you mean 'anger'"),
        ({"speakers": [77]}, "no '77'. Choose from: 01, 02"),
        ({"emotions": []}, "No utterance fits"),
        ({"root": None}, "needs dataset.root"),
        ({"root": "no/such/place"}, "does not exist"),
        ({"root": __file__}, "is a file"),
    ],
)
def test_mistakes_are_named(root, tmp_path, fields, message):
    with pytest.raises(UserError, match=message):
        load(Folder(**{"root": root} | fields), tmp_path)


def test_a_corpus_of_stubs_says_so(root, tmp_path):
    for name in NAMES:
        (root / name).write_text(LFS_STUB)
    with pytest.raises(UserError, match=r"no usable utterance.* 6 skipped.*git lfs pull"):
        load(Folder(root=root), tmp_path)


def test_only_changed_files_are_read_again(root, tmp_path, monkeypatch):
    before = load(Folder(root=root), tmp_path)
    (root / NAMES[0]).write_text("another take")
    read, real = [], digests.file_digest
    monkeypatch.setattr(digests, "file_digest", lambda path: read.append(path) or real(path))
    after = load(Folder(root=root), tmp_path)
    assert read == [root / NAMES[0]]
    same = [old.content == new.content for old, new in zip(before.utterances, after.utterances, strict=True)]
    assert same == [False] + [True] * 5


@pytest.mark.parametrize(
    "damage",
    [lambda memo: memo[:50], lambda _: b"\xff\x00", lambda _: b"[1]", lambda memo: memo.replace(b'": "', b'": "0')],
)
def test_a_damaged_memo_changes_nothing(root, tmp_path, damage):
    before = load(Folder(root=root), tmp_path)
    (memo,) = (tmp_path / "cache" / "digests").iterdir()
    memo.write_bytes(damage(memo.read_bytes()))
    assert [u.content for u in load(Folder(root=root), tmp_path).utterances] == [u.content for u in before.utterances]


@pytest.mark.parametrize("suffix", [".w64", ".ac3", ".wv", ".sph", ".dv", ".ppm", ".gif"])
def test_rarer_formats_that_decode_are_listed_too(tmp_path, suffix):
    listing = load(Folder(root=put(tmp_path / "root", f"01/anger/a{suffix}")), tmp_path)
    assert labels(listing) == [(f"01/anger/a{suffix}", "01", "anger")]
