import re
from itertools import product
from pathlib import PurePath

import pytest

from fl_aver.corpus.folder import Folder
from fl_aver.corpus.pattern import Pattern
from fl_aver.errors import UserError
from tests.corpus.trees import load, put, reasons

PEOPLE = ("p1", "p2", "p3")


def tree(tmp_path, form, emotions=("Angry", "Sad")):
    takes = product(PEOPLE, emotions, (1, 2))
    return put(tmp_path / "data", *(form.format(p=p, e=e, n=n, letter="ab"[n - 1]) for p, e, n in takes))


def assert_read_right(listing):
    assert sorted((u.speaker, u.emotion) for u in listing.utterances) == sorted(
        2 * list(product(PEOPLE, ("anger", "sadness")))
    )


@pytest.mark.parametrize(
    "form",
    [
        "{p}/session{n}/{e}/take.wav",
        "all/{p}/2024-03-0{n}/{e}/take.wav",
        "day {n}/{p}/{e}/take.wav",
        "{e}/{p}/{n}.wav",
        "{p}/{e}/visit_{n}/take.wav",
        "{p}/audio/{e}/{n}.wav",
    ],
)
def test_a_tree_whose_meaning_is_clear_is_read_right(tmp_path, form):
    assert_read_right(load(Folder(root=tree(tmp_path, form)), tmp_path))


@pytest.mark.parametrize(
    ("form", "pattern"),
    [
        ("{p}/{letter}/{e}/take.wav", "{speaker}/*/{emotion}/*"),
        ("{letter}/{p}/{e}/take.wav", "*/{speaker}/{emotion}/*"),
        ("{e}/{p}_00{n}.wav", "{emotion}/{speaker}_*"),
        ("data/{e}/take{n}-{p}.wav", "*/{emotion}/*-{speaker}"),
        ("session{n}/{e}/{p}.wav", "*/{emotion}/{speaker}"),
        ("{p}_session{n}/{e}/take.wav", "{speaker}_*/{emotion}/*"),
        ("sub_{p}_day{n}/{e}/take.wav", "*_{speaker}_*/{emotion}/*"),
        ("{p}_s{n}/{e}/take.wav", "{speaker}_*/{emotion}/*"),
        ("Our study/{e}/{p}_{n}.wav", "*/{emotion}/{speaker}_*"),
        ("{p}/session{n}/{e}.wav", "{speaker}/*/{emotion}"),
        ("Our study/{p}/{e}_{n}.wav", "*/{speaker}/{emotion}_*"),
        ("{p}_{e}/{p}_{n}_{e}.wav", "*/{speaker}_*_{emotion}"),
        ("{n}_{e}_{p}.wav", "*_{emotion}_{speaker}"),
    ],
)
def test_any_other_tree_is_refused_with_the_pattern_that_reads_it(tmp_path, form, pattern):
    root = tree(tmp_path, form)
    with pytest.raises(UserError, match=re.escape(f"'dataset.pattern={pattern}'")):
        load(Folder(root=root), tmp_path)
    assert_read_right(load(Folder(root=root, pattern=pattern), tmp_path))


def test_people_in_the_place_of_unknown_labels_are_refused(tmp_path):
    root = tree(tmp_path, "{e}/{p}/{n}.wav", ("Wut", "Trauer"))
    with pytest.raises(UserError, match=re.escape("'dataset.pattern={emotion}/{speaker}/*' for p1, p2, p3")):
        load(Folder(root=root), tmp_path)
    assert_read_right(load(Folder(root=root, labels={"wut": "anger", "trauer": "sad"}), tmp_path))


def test_a_speaker_may_be_called_joy(tmp_path):
    root = put(tmp_path / "data", "Joy/wistful/1.wav", "Ann/wistful/1.wav")
    assert {u.speaker for u in load(Folder(root=root), tmp_path).utterances} == {"Ann", "Joy"}


def test_a_tree_without_speakers_is_read_only_when_asked_and_then_says_so(tmp_path):
    root = put(tmp_path / "data", *(f"{emotion}/{take}.wav" for emotion in ("anger", "fear") for take in range(4)))
    with pytest.raises(UserError, match=re.escape("without them with 'dataset.pattern={emotion}/*'")):
        load(Folder(root=root), tmp_path)
    put(root, "astray.wav")
    listing = load(Folder(root=root, pattern="{emotion}/*"), tmp_path)
    assert (len(listing.utterances), reasons(listing)) == (8, {"astray.wav": "does not fit {emotion}/*"})
    assert "both training and test" in listing.notes[0]


@pytest.mark.parametrize(
    ("pattern", "path", "fields"),
    [
        ("*-*-{emotion}-*-{speaker}", "call-me-safe-angry-001-u7.opus", ("u7", "angry")),
        ("{speaker}_{emotion}_*", "ann_lee_Sad_take_2.wav", ("ann_lee", "Sad")),
        ("{speaker}_{emotion}_*", "ann_wistful_take_2.wav", ("ann", "wistful")),
        ("*_{speaker}_{emotion}", "a_b_p1_wistful.wav", ("p1", "wistful")),
        ("{speaker}/{emotion}*", "DC/sa01.wav", ("DC", "sa")),
        ("**/Actor_{speaker}\\{emotion}.WAV", "a/b/actor_07/fear.wav", ("07", "fear")),
        ("{speaker}/{speaker} ({emotion})", "ann/ann (fear).mp4", ("ann", "fear")),
        ("{speaker}/{emotion}/*", "ann/fear/old/1.wav", None),
    ],
)
def test_a_pattern_finds_the_fields(pattern, path, fields):
    found = Pattern(pattern).match(PurePath(path))
    assert (found and (found["speaker"], found["emotion"])) == fields


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{speakr}/{emotion}/*", "Did you mean '{speaker}'"),
        ("{emotion}/{speaker}_*", "start it with **/"),
        ("{speaker}+{emotion}", "give 'dataset.pattern=*/{emotion}/{speaker}_*'"),
    ],
)
def test_a_wrong_pattern_is_explained(tmp_path, pattern, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load(Folder(root=tree(tmp_path, "all/{e}/{p}_{n}.wav"), pattern=pattern), tmp_path)


def test_one_known_label_above_the_speakers_is_enough_to_ask(tmp_path):
    with pytest.raises(UserError, match=re.escape("'dataset.pattern={emotion}/{speaker}/*' for angry, wistful")):
        load(Folder(root=put(tmp_path / "data", "Angry/ann/1.wav", "Wistful/ben/1.wav")), tmp_path)


def test_a_word_of_a_label_never_makes_one_person_two_speakers(tmp_path):
    root, pattern = tree(tmp_path, "{p}_{e}/{n}.wav", ("Angry", "very_sad")), "{speaker}_{emotion}/*"
    with pytest.raises(UserError, match=r"could be 'p2_very' or 'p2'.*dataset\.labels"):
        load(Folder(root=root, pattern=pattern), tmp_path)
    assert_read_right(load(Folder(root=root, pattern=pattern, labels={"very_sad": "sadness"}), tmp_path))
    namesakes = put(tmp_path / "other", "ann_sad/1.wav", "ann_lee_sad/1.wav", "ben_sad/1.wav", "ben_ho_sad/1.wav")
    assert len({u.speaker for u in load(Folder(root=namesakes, pattern=pattern), tmp_path).utterances}) == 4


def test_numbered_takes_do_not_hide_the_speakers_folders_from_the_advice(tmp_path):
    with pytest.raises(UserError, match=re.escape("give 'dataset.pattern={speaker}/{emotion}/*'")):
        load(Folder(root=tree(tmp_path, "{p}/{e}/{n}.wav"), pattern="{speaker}_{emotion}"), tmp_path)


@pytest.mark.parametrize("form", ["{e} clips", "01_{e}"])
def test_emotions_with_more_in_their_names_are_not_taken_for_speakers(tmp_path, form):
    root = put(tmp_path / "data", *(f"{form.format(e=e)}/{p}/1.wav" for e in ("Angry", "Sad") for p in ("ann", "ben")))
    with pytest.raises(UserError, match=re.escape("Give 'dataset.pattern={emotion}/{speaker}/*'")):
        load(Folder(root=root), tmp_path)


def test_numbers_count_occasions_where_the_names_are_many_and_else_people(tmp_path):
    def numbered(names, numbers):
        return put(tmp_path / names[0], *(f"{name}_{n}/sad/1.wav" for name in names for n in range(numbers)))

    with pytest.raises(UserError, match="ann_0 and ann_1 look like one speaker"):
        load(Folder(root=numbered(("ann", "ben", "cy"), 2)), tmp_path)
    assert len({u.speaker for u in load(Folder(root=numbered(("male", "female"), 3)), tmp_path).utterances}) == 6


@pytest.mark.parametrize("tops", [["Study"], ["Voices 2026"], ["study_1", "study_2"]])
def test_a_folder_of_several_peoples_files_is_not_taken_for_a_speaker(tmp_path, tops):
    takes = product(tops, ("anger", "fear"), ("anna", "ben"), (1, 2))
    root = put(tmp_path / "data", *(f"{top}/{emotion}/{name}_{n}.wav" for top, emotion, name, n in takes))
    pattern = "*/{emotion}/{speaker}_*"
    with pytest.raises(UserError, match=re.escape(f"give 'dataset.pattern={pattern}'")):
        load(Folder(root=root), tmp_path)
    assert {u.speaker for u in load(Folder(root=root, pattern=pattern), tmp_path).utterances} == {"anna", "ben"}


def test_nor_are_several_folders_of_numbered_people(tmp_path):
    takes = product(("Oslo", "Rome"), ("anger", "fear"), PEOPLE)
    root = put(tmp_path / "data", *(f"{town}/{emotion}/{name}.wav" for town, emotion, name in takes))
    with pytest.raises(UserError, match=re.escape("give 'dataset.pattern=*/{emotion}/{speaker}'")):
        load(Folder(root=root), tmp_path)


@pytest.mark.parametrize("names", [("take_1", "take_2"), ("anna_hello", "anna_bye"), ("a", "b")])
def test_a_lone_speaker_is_read_and_named(tmp_path, names):
    root = put(tmp_path / "data", *(f"anna/{emotion}/{name}.wav" for emotion in ("anger", "fear") for name in names))
    assert "read as one speaker, 'anna'" in load(Folder(root=root), tmp_path).notes[0]
    assert not load(Folder(root=root, pattern="{speaker}/{emotion}/*"), tmp_path).notes
