import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fl_aver.federation.strategies.robust import Krum, Median, TrimmedMean
from fl_aver.federation.strategies.server_optimizers import FedAdam, FedAvgM, FedYogi
from fl_aver.federation.strategies.sides import ClientRound
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.federation.updates import Update
from fl_aver.training.plan import Step
from tests.federation.rig import Rig

CHANGES = np.random.default_rng(0).normal(0, 0.1, (5, 7)).astype(np.float32)


def updates(rows, counts=None):
    return (Update({"w": row}, int(count)) for row, count in zip(rows, counts or range(1, 99), strict=False))


def first_round(rig, client):
    zeros = {name: np.zeros_like(array) for name, array in rig.initial.items()}
    return rig.job.strategy.train(ClientRound(client, rig.job.training, Step(number=1, round=1), rig.initial, zeros))


@given(st.lists(st.integers(1, 5000), min_size=1, max_size=5), st.sampled_from([0, 60, 1 << 20]))
def test_fedavg_is_the_weighted_mean_however_it_is_folded(counts, fold_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fl_aver.federation.updates.FOLD_BYTES", fold_bytes)
        mean = Strategy().combine(updates(CHANGES, counts))["w"]
    np.testing.assert_allclose(mean, np.average(CHANGES[: len(counts)], 0, counts), atol=1e-7)


@pytest.mark.parametrize(
    ("strategy", "expected"),
    [
        (Median(), lambda rows: np.median(rows, 0)),
        (TrimmedMean(), lambda rows: np.sort(rows, 0)[1:-1].mean(0)),
        (TrimmedMean(faulty=9), lambda rows: np.median(rows, 0)),
        (Krum(), lambda rows: rows[:4].mean(0)),
        (Krum(keep=1), lambda rows: rows[np.sort(((rows[:, None] - rows) ** 2).sum(2))[:, 1:3].sum(1).argmin()]),
    ],
)
def test_robust_strategies_follow_their_formulas(strategy, expected):
    rows = CHANGES * np.float32([[1], [1], [1], [1], [-50]])
    np.testing.assert_allclose(strategy.combine(updates(rows))["w"], expected(rows), atol=1e-7)


@pytest.mark.parametrize("strategy", [FedAvgM(lr=0.7, momentum=0.6), FedAdam(), FedYogi()])
def test_server_optimizers_follow_their_formulas(strategy):
    memory, m, v = {}, 0, 0
    for round, change in enumerate(CHANGES, 1):
        if isinstance(strategy, FedAvgM):
            m = 0.6 * m + change
            expected = 0.7 * m
        else:
            yogi = isinstance(strategy, FedYogi)
            m = 0.9 * m + 0.1 * change
            v = v - 0.01 * change**2 * np.sign(v - change**2) if yogi else 0.99 * v + 0.01 * change**2
            correction = 1 if yogi else np.sqrt(1 - 0.99 ** (round + 1)) / (1 - 0.9 ** (round + 1))
            expected = strategy.lr * correction * m / (np.sqrt(v) + strategy.tau)
        step, memory = strategy.advance(round, {"w": change}, memory)
        assert step["w"].dtype == np.float32
        np.testing.assert_allclose(step["w"], expected, rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["fedavg", "fedprox", "fedavgm", "fedadam", "fedyogi", "median", "trimmed_mean", "krum", "scaffold", "fednova"],
)
def test_batch_norm_statistics_stay_among_the_clients_own(tiny_study, name):
    eager = ["strategy.lr=30"] if name in ("fedavgm", "fedadam", "fedyogi") else []
    rig = Rig(tiny_study(f"strategy={name}", "federation.rounds=1", *eager))
    weights = rig.clients[0].weights(rig.train())
    rounds = [first_round(rig, client) for client in rig.clients]
    own = [{name: rig.initial[name] + array for name, array in update.change.items()} for update in rounds]
    for buffer in ("body.1.running_var", "body.1.running_mean"):
        values = np.stack([each[buffer] for each in own])
        assert weights[buffer].dtype == values.dtype
        assert (values.min(0) - 1e-6 <= weights[buffer]).all() and (weights[buffer] <= values.max(0) + 1e-6).all()


def test_fedprox_pulls_towards_the_global_model(tiny_study):
    def change(*overrides):
        rig = Rig(tiny_study("audio.optimizer=sgd", "audio.lr=0.1", "audio.batch_size=99", *overrides))
        return first_round(rig, rig.clients[0]).change["head.weight"]

    pulled = change("federation.local_epochs=2", "strategy=fedprox", "strategy.mu=3")
    # The second step also subtracts lr x mu x the first.
    np.testing.assert_allclose(pulled, change("federation.local_epochs=2") - 0.1 * 3 * change(), atol=1e-6)
