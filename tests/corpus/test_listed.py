import json

import pytest

from fl_aver.corpus.emodb import Emodb
from fl_aver.corpus.folder import Folder
from fl_aver.corpus.holdings import make_folds
from fl_aver.corpus.listed import Listed
from fl_aver.corpus.partitions import Iid
from fl_aver.corpus.ravdess import Ravdess
from fl_aver.corpus.utterance import SUBSETS
from fl_aver.errors import UserError
from tests.corpus.trees import load, put


def listed(tmp_path, **files):
    for name, takes in files.items():
        subset, number = name.split("_")
        (folder := tmp_path / "folds" / f"fold_{number}").mkdir(parents=True, exist_ok=True)
        rows = (json.dumps({"wav": f"downloads/own/{take}.wav"}) + "\n" for take in takes.split())
        (folder / f"own_{subset}_fold_{number}.jsonl").write_text("".join(rows))
    return Listed(files=tmp_path / "folds")


def sides(corpus, split, tmp_path):
    folds = make_folds(corpus, load(corpus, tmp_path).utterances, split, Iid(), 1, 0)
    return [
        [" ".join(u.id.removesuffix(".flac") for u in fold["1"].subset(name)) for name in SUBSETS] for fold in folds
    ]


@pytest.fixture
def corpus(tmp_path):
    return Folder(root=put(tmp_path / "data", *(f"{who}/fear/{take}.flac" for who in "ab" for take in "12")))


def test_folds_are_as_listed_and_what_is_absent_is_told(corpus, tmp_path):
    first = {"train_2": "a/fear/1 gone", "valid_2": "a/fear/2", "test_2": "b/fear/1"}
    split = listed(tmp_path, **first, train_10="b/fear/2", test_10="a/fear/1 a/fear/2")
    assert sides(corpus, split, tmp_path) == [
        ["a/fear/1", "a/fear/2", "b/fear/1"],
        ["b/fear/2", "", "a/fear/1 a/fear/2"],
    ]
    assert split.notes(load(corpus, tmp_path).utterances)[0].startswith("1 of the 5 files")


def test_a_ravdess_take_is_found_from_the_name_of_its_sound_file(tmp_path):
    root = put(tmp_path / "data", "01-01-03-01-01-02-05.mp4", "01-01-03-01-01-02-06.mp4")
    split = listed(tmp_path, train_1="03-01-03-01-01-02-05", test_1="03-01-03-01-01-02-06")
    assert sides(Ravdess(root=root), split, tmp_path) == [["01-03-01-01-02-05", "", "01-03-01-01-02-06"]]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "needs split.files"),
        ({"train_1": "a/fear/1"}, "a train file and a test file"),
        ({"train_1": "a/fear/1", "test_1": "other"}, "No test file of fold 1"),
        ({"train_1": "a/fear/1", "test_1": "a/fear/1"}, "on both sides"),
        ({"train_1": "a/fear/1", "test_1": "2"}, "could be 'a/fear/2.flac' or 'b/fear/2.flac'"),
    ],
)
def test_mistakes_are_named(corpus, tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        sides(corpus, listed(tmp_path, **files), tmp_path)


def test_emoboxs_folds_of_emodb(shared_data, tmp_path):
    folds = sides(Emodb(root=shared_data / "emodb"), Listed(files=shared_data / "emobox-emodb", validation=0), tmp_path)
    assert [[len(side.split()) for side in fold] for fold in folds] == [[428, 0, 107]] * 5
    assert "03a02Wb" in folds[0][2].split()
    assert len({take for *_, test in folds for take in test.split()}) == 535
