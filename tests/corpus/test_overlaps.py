from itertools import combinations, product

import pytest

from fl_aver.corpus.holdings import make_folds
from fl_aver.corpus.manifest import Manifest
from fl_aver.corpus.partitions import Iid
from fl_aver.corpus.splits import Official, SpeakerDependent, SpeakerIndependent
from fl_aver.corpus.utterance import SUBSETS
from tests.corpus.trees import load, put


def folds_of(tmp_path, split, seconds):
    """A conversation of four people, with a span every 2 s."""
    rows = (f"talk.wav,{n // 3 % 4},{('anger', 'fear')[n % 2]},{2 * n},{2 * n + seconds}\n" for n in range(120))
    (put(tmp_path, "talk.wav") / "t.csv").write_text("path,speaker,emotion,start,end\n" + "".join(rows))
    corpus = Manifest(root=tmp_path / "t.csv")
    folds = make_folds(corpus, load(corpus, tmp_path).utterances, split, Iid(), 2, 0)
    return [[{u.span for held in fold.values() for u in held.subset(name)} for name in SUBSETS] for fold in folds]


@pytest.mark.parametrize("split", [SpeakerDependent(folds=5), SpeakerIndependent(folds=4, validation=0.3)])
def test_overlapping_spans_never_fall_on_two_sides(tmp_path, split):
    folds = folds_of(tmp_path, split, 3)
    assert sum(len(test) for *_, test in folds) == 120
    for sides in folds:
        assert all(sides)
        for one, other in combinations(sides, 2):
            assert not any(a.start < b.end and b.start < a.end for a, b in product(one, other))


def test_spans_that_only_touch_are_all_used(tmp_path):
    assert [sum(map(len, sides)) for sides in folds_of(tmp_path, SpeakerDependent(), 2)] == [120]


def used_spans(tmp_path, one, other, speakers=("ann", "ann")):
    """A test span of one file, and two training spans of the other, of which the first is at the same time."""
    rows = (f"{one},{speakers[0]},fear,0,3,test", *(f"{other},{speakers[1]},fear,{n},{n + 3},train" for n in (2, 9)))
    (put(tmp_path, one, other) / "t.csv").write_text("\n".join(("path,speaker,emotion,start,end,subset", *rows)))
    corpus = Manifest(root=tmp_path / "t.csv")
    (fold,) = make_folds(corpus, load(corpus, tmp_path).utterances, Official(validation=0), Iid(), 1, 0)
    return sorted(u.span.start for held in fold.values() for u in held.utterances)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("talk.wav", "talk.mp4"),
        ("Talk.WAV", "talk.mp3"),
        ("audio/talk.wav", "video/talk.mp4"),
        ("talk.mp4.wav", "talk.mp4"),
        ("talk_audio_16k.wav", "talk.mp4"),
        ("talk-cam1.mp4", "talk-cam2.mp4"),
    ],
)
def test_spans_overlap_across_the_files_of_one_recording(tmp_path, one, other):
    assert used_spans(tmp_path, one, other) == [0, 9]


@pytest.mark.parametrize(
    ("one", "other"), [("talk1.wav", "talk2.mp4"), ("video_1.mp4", "video_2.mp4"), ("may/talk.wav", "june/talk.wav")]
)
def test_other_recordings_lose_nothing(tmp_path, one, other):
    assert used_spans(tmp_path, one, other) == [0, 2, 9]


def test_files_of_one_name_with_other_speakers_are_one_recording_only_side_by_side(tmp_path):
    assert used_spans(tmp_path, "talk.wav", "talk.mp4", ("ann", "ben")) == [0, 9]
    assert used_spans(tmp_path, "ann/talk.wav", "ben/talk.mp4", ("ann", "ben")) == [0, 2, 9]
