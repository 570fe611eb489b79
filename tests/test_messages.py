import pytest

from fl_aver import api, progress
from fl_aver.errors import suggestion


def test_a_long_list_of_names_counts_those_that_it_leaves_out():
    assert suggestion("x", [f"{number:02}" for number in range(25)]).endswith("18, 19 and 5 more.")


@pytest.mark.parametrize(
    ("key", "offered"),
    [("stopping.qqqqqqqqqqqq", "stopping.accuracy, stopping.patience"), ("zzz", "arms, audio, cache")],
)
def test_an_unknown_setting_is_answered_with_those_beside_it(key, offered):
    with pytest.raises(api.UserError, match=f"Choose from: {offered}"):
        api.load_study([f"{key}=1"])


def test_folds_add_one_progress_line(tiny_study, capsys):
    api.simulate(tiny_study("split.folds=3"))
    lines = capsys.readouterr().err.splitlines()
    assert len([line for line in lines if line.startswith("Training audio")]) == 3
    assert "Further trainings: 6 done" in lines


def test_slow_work_keeps_its_lines(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_QUICK_SECONDS", 0)
    with progress.merging_repeats("Further work"):
        for _ in range(2):
            list(progress.track([1], "Work", 1))
    assert [line.partition(":")[0] for line in capsys.readouterr().err.splitlines()] == ["Work", "Work"]
