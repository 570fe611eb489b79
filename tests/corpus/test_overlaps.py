from itertools import combinations, product

import pytest

from fl_aver.corpus.holdings import make_folds
from fl_aver.corpus.manifest import Manifest
from fl_aver.corpus.partitions import Iid
from fl_aver.corpus.splits import SpeakerDependent, SpeakerIndependent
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
