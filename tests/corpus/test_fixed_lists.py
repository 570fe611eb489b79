"""MELD's makers fixed its list of lines, so its copies stay wherever it is read."""

import shutil

import pytest

from fl_aver.corpus.composed import Composed
from fl_aver.corpus.cross import Cross
from fl_aver.corpus.folder import Folder
from fl_aver.corpus.meld import Meld
from fl_aver.corpus.sites import Sites
from fl_aver.features.twins import load_distinct
from tests.clips import write_sound
from tests.corpus.trees import put


def meld(root):
    """Its first two lines have the same clip."""
    lines = "".join(f"Line {n},Joey,{emotion},0,{n}\n" for n, emotion in enumerate(("joy", "anger", "anger")))
    put(root, *(f"test/dia0_utt{n}.mp4" for n in range(3)))
    shutil.copy(root / "test/dia0_utt0.mp4", root / "test/dia0_utt1.mp4")
    (root / "test/dia0_utt2.mp4").write_text(root.name)
    (root / "test_sent_emo.csv").write_text("Utterance,Speaker,Emotion,Dialogue_ID,Utterance_ID\n" + lines)
    return Meld(root=root)


def clips_of(corpus, tmp_path):
    return sorted(u.audio.stem for u in load_distinct(corpus, tmp_path / "cache").utterances if u.audio)


@pytest.fixture
def lab(tmp_path):
    for hertz, name in ((300, "anger/own"), (300, "anger/own_again"), (400, "happy/other")):
        write_sound(tmp_path / f"lab/p1/{name}.wav", hertz=hertz)
    return Folder(root=tmp_path / "lab")


def test_a_site_or_a_side_keeps_its_copies_and_the_other_does_not(tmp_path, lab):
    series, lines = meld(tmp_path / "tv"), ["dia0_utt0", "dia0_utt1", "dia0_utt2"]
    (tmp_path / "sites.yaml").write_text("tv: {dataset: meld, root: tv}\nlab: {dataset: folder, root: lab}\n")
    assert clips_of(series, tmp_path) == lines
    for corpus in (Sites(root=tmp_path / "sites.yaml"), Cross(train=lab, test=series), Cross(train=series, test=lab)):
        assert clips_of(corpus, tmp_path) == [*lines, "other", "own"]


def test_copies_never_stay_between_two_sites_or_sides(tmp_path):
    sides = Cross(train=meld(tmp_path / "a"), test=meld(tmp_path / "b"))
    (tmp_path / "sites.yaml").write_text("a: {dataset: meld, root: a}\nb: {dataset: meld, root: b}\n")
    for corpus in (Sites(root=tmp_path / "sites.yaml"), sides):
        assert clips_of(corpus, tmp_path) == ["dia0_utt2"] * 2


def test_a_composed_corpus_is_split_anew_and_so_drops_them(tmp_path):
    series = meld(tmp_path / "tv")
    assert clips_of(Composed(audio=series, text=series), tmp_path) == ["dia0_utt2"]
