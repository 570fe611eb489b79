import pytest

from fl_aver.corpus.folder import Folder
from fl_aver.corpus.labels import classes_of
from fl_aver.corpus.load import load_corpus
from fl_aver.corpus.manifest import Manifest
from fl_aver.errors import UserError
from fl_aver.overrides import load_study
from tests.corpus.trees import load, put


@pytest.fixture
def table(tmp_path):
    written = ["Angry", "anger", "sad", "joy", "Fearful", "surprised.", "wistful", "NA", "nan", "?", ""]
    put(tmp_path, *(f"{number:02}.wav" for number in range(len(written))))
    rows = (f"{number:02}.wav,ann,{label}\n" for number, label in enumerate(written))
    (tmp_path / "table.csv").write_text("path,speaker,emotion\n" + "".join(rows))
    return tmp_path / "table.csv"


def test_synonyms_are_the_standard_emotion_and_the_mapping_is_told(table, tmp_path):
    listing = load(Manifest(root=table), tmp_path)
    assert " ".join(u.emotion for u in listing.utterances) == "anger anger sadness happiness fear surprise wistful"
    assert [entry.reason for entry in listing.skipped] == ["has no emotion"] * 4
    assert all(change in listing.notes[0] for change in ("Angry as anger", "joy as happiness", "NA as no label"))
    assert len(load(Manifest(root=table, emotions=["angry"]), tmp_path).utterances) == 2


def test_unlabelled_takes_are_listed_when_asked_for(table, tmp_path):
    listing = load_corpus(Manifest(root=table, emotions=["fear"]), tmp_path, unlabelled=True)
    assert [u.emotion for u in listing.utterances] == ["fear", "", "", "", ""]
    root = put(tmp_path / "data", "ann/1.wav")
    (take,) = load_corpus(Folder(root=root, pattern="{speaker}/*"), tmp_path, unlabelled=True).utterances
    assert (take.speaker, take.emotion) == ("ann", "")


@pytest.mark.parametrize(
    ("chosen", "classes"),
    [
        ({"calm": "Neutral"}, ["neutral", "happiness", "happiness", "7"]),
        ({"calm": None, 7: "sad"}, [None, "happiness", "happiness", "sadness"]),
        ({"happiness": "good", "boredom": "bad"}, ["calm", "good", "good", "7"]),
        ({"joy": "joy"}, ["calm", "joy", "happiness", "7"]),
        ({"calm": "happy", "happy": "calm"}, ["happiness", "happiness", "calm", "7"]),
    ],
)
def test_the_users_map_comes_before_synonyms(chosen, classes):
    assert list(classes_of(["Calm", "joy", "happy", "7"], Folder(labels=chosen).labels).values()) == classes


def test_a_misspelt_label_is_refused():
    with pytest.raises(UserError, match=r"no label 'clam'\. Did you mean 'calm'"):
        classes_of(["calm", "anger"], {"clam": "neutral", "anger": None})


@pytest.mark.parametrize(
    ("override", "labels"),
    [
        ("dataset.labels={calm: neutral}", {"calm": "neutral"}),
        ("+dataset.labels={calm:null,01:no}", {"calm": None, "01": "no"}),
        ("dataset.labels={très calme: calm, 'a:b': x}", {"très calme": "calm", "a:b": "x"}),
        ("dataset.labels.calm=neutral", {"calm": "neutral"}),
    ],
)
def test_a_map_is_typed_on_the_command_line(override, labels):
    study = load_study(["dataset=folder", "dataset.pattern={speaker}/*-{emotion}", override])
    assert (study.dataset.labels, study.dataset.pattern) == (labels, "{speaker}/*-{emotion}")
    assert study.dataset in {study.dataset}


def test_a_map_that_is_none_says_how_to_write_one():
    with pytest.raises(UserError, match=r"dataset.labels cannot be 'calm': write it as \{NAME: NAME"):
        load_study(["dataset.labels=calm"])
