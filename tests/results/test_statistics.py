from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from fl_aver.results.folder import read_run
from fl_aver.results.verdict import verdict
from scripts.interval_coverage import DESIGNS, coverage
from tests.results import made_up

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label")


def decided(predictions):
    return predictions.assign(predicted=predictions.filter(regex="^p_").idxmax(axis=1).str[2:])


def fused(**options):
    return made_up.tables(branches=["fused"], **options)["predictions"]


def written(folder, predictions):
    return made_up.write(folder, {"predictions": predictions})


def gain_per(rows, key):
    right = decided(rows).eval("right = predicted == label").groupby([key, "arm"])["right"].mean().unstack()
    return right["federated"] - right["local"]


def test_scores_equal_scikit_learns_per_client_over_folds_then_averaged(tmp_path):
    rows = fused(seeds=2).sample(frac=0.6, random_state=0).query("not (client == '1' and label == 'fear')")
    rows = rows.assign(fold=rows["utterance"].str[-1].astype(int))
    run = written(tmp_path, rows)
    scorers = {
        "accuracy": metrics.accuracy_score,
        "uar": metrics.balanced_accuracy_score,
        "f1": lambda *pair: metrics.f1_score(*pair, average="macro"),
    }
    for metric, scorer in scorers.items():
        means = {
            arm: np.mean([scorer(own["label"], own["predicted"]) for _, own in of_arm.groupby(["seed", "client"])])
            for arm, of_arm in decided(rows).groupby("arm")
        }
        assert {arm: run.score(arm, metric=metric) for arm in run.arms} == pytest.approx(means)
        assert run.gain(metric=metric).gain == pytest.approx(means["federated"] - means["local"])
    own = decided(rows).query("client == '2' and arm == 'local'")
    expected = metrics.precision_recall_fscore_support(
        own["label"], own["predicted"], labels=run.classes, average=None
    )[:3]
    found = run.emotion_scores.query("client == '2' and arm == 'local'")[["precision", "recall", "f1"]]
    np.testing.assert_allclose(found.to_numpy().T, expected)


@pytest.mark.parametrize("design", [{"clients": ["1"], "speakers": 5}, {"clients": list("abcde"), "speakers": 1}])
def test_with_equal_speakers_the_interval_is_the_paired_t_interval(tmp_path, design):
    rows = fused(**design, skill={"local": 1, "federated": 1.1})
    gain = written(tmp_path, rows).gain()
    expected = stats.ttest_1samp(gain_per(rows, "speaker"), 0).confidence_interval()
    assert (gain.low, gain.high, gain.clusters) == pytest.approx((*expected, 5))


@pytest.mark.parametrize("copy", [{"client": "other"}, {"seed": 1}])
def test_the_same_speakers_again_are_no_new_evidence(tmp_path, copy):
    rows = fused(clients=["1"], speakers=6)
    once, twice = written(tmp_path, rows).gain(), written(tmp_path, pd.concat([rows, rows.assign(**copy)])).gain()
    assert (twice.low, twice.high) == pytest.approx((once.low, once.high))


def test_seeds_that_disagree_take_the_verdict_away(tmp_path):
    lucky, unlucky = (fused(speakers=8, skill={"local": 1, "federated": skill}) for skill in (3, 0.8))
    assert written(tmp_path, lucky).gain().low > 0
    run = written(tmp_path, pd.concat([lucky, unlucky.assign(seed=1)]))
    assert run.gain().low < 0 < run.gain().gain
    assert "holds zero" in verdict(run).headline


def test_only_one_model_in_both_arms_gives_a_certain_gain(tmp_path):
    local = fused(skill={"local": 50})
    same = written(tmp_path, pd.concat([local, local.assign(arm="federated")])).gain()
    assert (same.low, same.high) == (0, 0)
    both_perfect = written(tmp_path, pd.concat([local, fused(skill={"federated": 20})])).gain()
    assert (both_perfect.low, both_perfect.high) == pytest.approx((-3 / 144, 3 / 144))


def test_clients_that_share_their_test_utterances_do_not_lower_the_floor(tmp_path):
    rows = fused(clients=["1"], skill={"local": 50, "federated": 20})
    gain = written(tmp_path, pd.concat([rows.assign(client=name) for name in "123"])).gain()
    assert gain.high == pytest.approx(3 / rows["utterance"].nunique())


def test_one_speaker_gives_no_interval(tmp_path):
    run = read_run(written(tmp_path, fused(clients=["1"], speakers=1)).folder)
    assert run.gains[["low", "high"]].isna().all(axis=None)
    assert "may be chance" in verdict(run).headline


def test_without_speakers_utterances_are_the_clusters(tmp_path):
    assert written(tmp_path, fused().assign(speaker="")).gain().clusters == 144


def test_counts_give_the_same_scores_and_an_interval_over_sites(tmp_path):
    rows = fused()
    full = written(tmp_path, rows)
    run = read_run(made_up.write(tmp_path, {"counts": made_up.as_counts(full)}).folder)
    pd.testing.assert_frame_equal(run.scores, full.scores)
    expected = stats.ttest_1samp(gain_per(rows, "client"), 0).confidence_interval()
    assert (run.gain().low, run.gain().high) == pytest.approx(tuple(expected))
    assert "over the 3 sites" in verdict(run).details[-1]


def test_a_client_that_lacks_an_arm_is_left_out_of_the_pair(tmp_path):
    rows = fused().query("not (client == '3' and arm == 'federated')")
    assert written(tmp_path, rows).gain().gain == pytest.approx(gain_per(rows, "client").mean())


def test_only_gradient_descent_has_luck_to_allow_for(tmp_path):
    frames = made_up.tables()
    closed_form = made_up.write(tmp_path, frames | {"rounds": frames["rounds"].assign(round=0)})
    assert closed_form.gain() == written(tmp_path, frames["predictions"]).gain()
    descent = made_up.write(tmp_path, frames)
    assert descent.gain().low < closed_form.gain().low - 0.02
    assert "the luck of training is assumed" in verdict(descent).details[-1]


@pytest.mark.parametrize(
    "design",
    [
        replace(DESIGNS["4 speakers in 2 clients"], random_training=False),
        replace(DESIGNS["4 test speakers shared by 3 clients"], random_training=False),
        DESIGNS["24 speakers, one seed and fold, erratic training"],
        DESIGNS["24 speakers, 2 seeds, erratic training"],
        DESIGNS["6 shared speakers, 5 seeds, erratic training"],
    ],
)
def test_intervals_cover_about_95_percent(design):
    assert coverage(design, 300)["covered"].between(0.93, 0.99).all()
