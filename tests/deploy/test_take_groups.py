from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.corpus.utterance import Utterance
from fl_aver.deploy.take_groups import TakeGroups
from fl_aver.errors import UserError


def takes(numbers, emotion="anger"):
    return tuple(Utterance(id=str(n), speaker="", emotion=emotion, content={"audio": str(n)}) for n in numbers)


@pytest.fixture
def file(tmp_path):
    return tmp_path / "groups.json"


# Each take is in class a, in class b, or not in the sum.
@given(st.lists(st.text("aaab-", min_size=30, max_size=30), min_size=1, max_size=6), st.integers(1, 6))
def test_no_combination_of_sums_tells_a_few_takes_from_the_rest_and_asking_again_changes_nothing(labellings, fewest):
    groups = TakeGroups(Path("never written"), fewest)
    asked = [[take for n, c in enumerate(labels) if c != "-" for take in takes([n], c)] for labels in labellings]
    sent = [groups.summable(each, "train") for each in asked]
    classes = [{take.id: take.emotion for take in each} for each in sent]
    alike = Counter(tuple(found.get(n) for found in classes) for n in set().union(*classes))
    assert all(size >= fewest for size in alike.values())
    assert [groups.summable(each, "train") for each in reversed(asked)] == sent[::-1]
    assert fewest > 1 or sent == list(map(tuple, asked))


def test_folds_and_a_refit_lose_nothing_where_each_fold_tests_enough_of_a_class(file):
    groups = TakeGroups(file, 5)
    for train in (range(5, 15), [*range(5), *range(10, 15)], range(10), range(15)):
        assert groups.summable(takes(train), "train") == takes(train)


def test_a_small_class_and_a_refits_few_new_takes_stay_out(file):
    groups = TakeGroups(file, 5)
    assert groups.summable(takes(range(8)) + takes(range(20, 24), "fear"), "train") == takes(range(8))
    assert groups.summable(takes(range(12)), "train") == takes(range(8))


def test_a_later_study_hides_an_added_and_a_withdrawn_take(file):
    first = TakeGroups(file, 5)
    first.summable(takes(range(20)), "train")
    first.save()
    assert TakeGroups(file, 5).summable(takes(range(21)), "train") == takes(range(20))
    assert len(TakeGroups(file, 5).summable(takes(range(19)), "train")) == 15


def test_validation_sums_are_not_by_class(file):
    held = takes(range(3)) + takes(range(3, 6), "fear")
    assert TakeGroups(file, 5).summable(held, "validation") == held
    assert TakeGroups(file, 7).summable(held, "validation") == ()


def test_a_damaged_record_is_not_taken_for_an_empty_one(file):
    file.write_text('{"train": [')
    with pytest.raises(UserError, match="damaged"):
        TakeGroups(file, 5)


def test_a_raised_rule_forgets_no_earlier_sum(file):
    first = TakeGroups(file, 3)
    first.summable(takes(range(4)), "train"), first.summable(takes(range(4, 8)), "train")
    first.save()
    assert TakeGroups(file, 6).summable(takes(range(9)), "train") == takes(range(8))
    assert TakeGroups(file, 6).summable(takes(range(7)), "train") == ()
