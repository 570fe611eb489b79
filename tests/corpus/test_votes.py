import pytest

from fl_aver.corpus.votes import agreement


def test_alpha_is_that_of_krippendorffs_worked_example():
    takes = ["111", "2232", "3333", "3333", "2222", "1234", "4444", "1121", "2222", "555", "11"]
    found = agreement(takes)
    assert (found["alpha"], found["takes"], found["ties"]) == (pytest.approx(0.743, abs=5e-4), 11, 1)


def test_an_annotator_is_scored_against_the_others_alone():
    # Of 'aab', only b meets a majority of the others, and misses it.
    assert agreement(["aaa", "aab", "bbb"])["annotator_uar"] == pytest.approx((3 / 4 + 1) / 2)
    assert agreement(["aa"]) == {"takes": 1, "ties": 0, "pairs": 1, "alpha": None, "annotator_uar": 1}
    assert agreement([]) is None
