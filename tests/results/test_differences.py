import numpy as np
import pandas as pd
import pytest
from scipy import stats

from fl_aver.report.sweep import comparison_report
from fl_aver.results.comparison import choice, outcome
from fl_aver.results.differences import comparisons
from tests.results import made_up


def decisions(skill, seed=0, speakers=6):
    """One client's fused rows, with its own errors for each seed."""
    rows = made_up.tables(
        clients=["1"], speakers=speakers, skill={"federated": skill}, seeds=seed + 1, branches=["fused"]
    )
    return rows["predictions"].query("seed == @seed").assign(seed=0)


def written(folder, *predictions, **more):
    return [
        made_up.write(folder / str(job), {"predictions": rows, "validation": rows, **more}, config={"lr": 10**job})
        for job, rows in enumerate(predictions)
    ]


def accuracy_per_speaker(rows):
    return (rows.filter(regex="^p_").idxmax(axis=1).str[2:] == rows["label"]).groupby(rows["speaker"]).mean()


@pytest.mark.parametrize("count", [2, 4])
def test_a_difference_is_the_paired_t_interval_corrected_for_the_number(tmp_path, count):
    rows = [decisions(1, seed) for seed in range(count)]
    last = comparisons(written(tmp_path, *rows))[-1]
    test = stats.ttest_rel(accuracy_per_speaker(rows[-1]), accuracy_per_speaker(rows[0]))
    assert (last.run, last.baseline) == (count - 1, 0)
    assert (last.gain.low, last.gain.high) == pytest.approx(tuple(test.confidence_interval(1 - 0.05 / (count - 1))))


def test_runs_with_other_clients_pair_by_speaker(tmp_path):
    better, worse = decisions(2), decisions(1)
    plain, spread = (
        comparisons(written(tmp_path, worse, rows))[0].gain
        for rows in (better, pd.concat([better.assign(client=name) for name in "abc"]))
    )
    assert vars(spread) == pytest.approx(vars(plain))


def test_only_runs_on_the_same_utterances_are_paired(tmp_path):
    rows = decisions(1)
    runs = written(tmp_path, rows, rows.iloc[1:], rows.assign(utterance="x" + rows["utterance"]), decisions(4))
    found = comparisons(runs)
    assert [(one.run, one.baseline) for one in found] == [(1, 0), (3, 0)]
    assert outcome(runs, found)[0] == (
        "Against run 0 (lr=1), run 1 is the same in every decision; run 3 (lr=1000) is clearly better."
    )
    assert "no paired difference for run 2" in outcome(runs, found)[1]


def test_a_pick_says_whom_it_leads_only_by_noise(tmp_path):
    best, sentence = choice(written(tmp_path, *(decisions(skill, speakers=12) for skill in (0, 2.9, 3.2))))
    assert best == 2 and sentence.endswith("Its lead over run 1 is within noise.")
    assert "clearly leads" in choice(written(tmp_path, decisions(0), decisions(3)))[1]


def test_curves_share_a_chart_against_rounds_and_bytes(tmp_path):
    frames = made_up.tables(seeds=2)
    runs = [
        made_up.write(tmp_path / str(job), frames | {"rounds": frames["rounds"].assign(bytes_sent=size)})
        for job, size in enumerate([4e6, 1e6])
    ]
    (section,) = (section for section in comparison_report(runs).sections if section.title == "Learning")
    by_round, by_bytes = section.blocks[0].panels[:2]
    np.testing.assert_allclose([series.x for series in by_round.series], [[1, 2, 3, 4, 5]] * 2)
    np.testing.assert_allclose([series.x for series in by_bytes.series], [[12, 24, 36, 48, 60], [3, 6, 9, 12, 15]])


@pytest.mark.parametrize("same", [True, False])
def test_numbers_stand_on_a_true_scale_and_other_validation_data_gets_no_line(tmp_path, same):
    rows = decisions(1)
    runs = [
        made_up.write(
            tmp_path / str(job), {"predictions": rows, "validation": rows[0 if same else job :]}, config={"n": number}
        )
        for job, number in enumerate([10, 2, 3])
    ]
    validation, test, _ = comparison_report(runs).sections[-1].blocks[0].panels[0].series
    assert (list(test.x), test.labels) == ([2, 3, 10], ["1", "2", "0"])
    assert (validation.joined, test.joined) == (same, True)


def test_privacy_noise_is_luck_also_in_a_closed_form(tmp_path):
    frames = made_up.tables(speakers=12)
    solved = frames | {"rounds": frames["rounds"].query("round == 1").assign(round=0)}
    descent, exact = (made_up.write(tmp_path, one).gain() for one in (frames, solved))
    noised = made_up.write(tmp_path, solved, privacy={"epsilon": 1.0}).gain()
    assert noised == descent and noised.low < exact.low - 0.01


@pytest.mark.parametrize("other", [{}, {"epsilon": 8.0}, {"delta": 0.1}, {"unit": "speaker"}, {"trust": "nobody"}])
def test_no_pick_favours_the_weaker_guarantee(tmp_path, other):
    stated = {"epsilon": 1.0, "delta": 1e-5, "unit": "utterance", "trust": "the server"}
    runs = [
        made_up.write(tmp_path / str(skill), {"validation": decisions(skill)}, privacy=privacy)
        for skill, privacy in ((3, stated), (0, stated | other))
    ]
    assert choice(runs)[0] == (None if other else 0)


def test_saved_models_are_not_told_to_add_validation_data(tmp_path):
    runs = [made_up.write(tmp_path / name, {"predictions": decisions(1).assign(arm="model")}) for name in "ab"]
    assert choice(runs) == (None, "Saved models are scored without validation data, so none is picked.")


def test_a_caveat_of_some_runs_says_which(tmp_path):
    skipped = {"a": [], "b": [{"path": "a.wav", "reason": "empty"}]}
    runs = [made_up.write(tmp_path / name, {}, skipped=files) for name, files in skipped.items()]
    shared, own = comparison_report(runs).caveats
    assert shared.startswith("The corpus is synthetic") and own.startswith("In run b: 1 file skipped")
