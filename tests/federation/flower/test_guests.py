"""Flower's own strategies and mods, and users' subclasses of them, inside our round."""

import inspect
import random
from typing import get_args

import numpy as np
import pytest
from flwr.clientapp import mod as stock_mods
from flwr.serverapp import strategy as stock

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of
from fl_aver.federation.strategies.flower import Stock
from fl_aver.overrides import load_study
from tests.federation.protection.wiretap import Interruption, Wiretap
from tests.federation.rig import Rig, TamperingGrid

HERE = "tests.federation.flower.test_guests"
local_dp = stock_mods.LocalDpMod(clipping_norm=1e-3, sensitivity=1e-9, epsilon=1, delta=1e-5)


class Halving(stock.FedAvg):
    """Samples two clients, and keeps a number of its own from round to round."""

    def __init__(self, start=1.0):
        super().__init__(fraction_train=0.7)
        self.bias = start

    def aggregate_train(self, server_round, replies):
        arrays, metrics = super().aggregate_train(server_round, replies)
        self.bias /= 2
        arrays["head.bias"] = type(arrays["head.bias"])(np.full(3, self.bias))
        return arrays, metrics


class Waiting(stock.FedAvg):
    def configure_train(self, *arguments):
        self.min_available_nodes = 9
        return super().configure_train(*arguments)


class Broken(Halving):
    def __init__(self):
        super().__init__(start=np.nan)


def frozen_head_mod(message, context, call_next):
    reply = call_next(message, context)
    reply.content["arrays"]["head.bias"] = message.content["arrays"]["head.bias"]
    return reply


def flower(name, **options):
    return "strategy=flower", f"strategy.name={name}", *(f"+strategy.options.{k}={v}" for k, v in options.items())


def model(rig, grid=None):
    return rig.clients[0].weights(rig.train(grid))


def test_sites_know_all_of_flowers_strategies_by_name():
    classes = [getattr(stock, name) for name in stock.__all__ if not name.startswith("FedXgb")]
    usable = {c.__name__ for c in classes if issubclass(c, stock.Strategy) and not inspect.isabstract(c)}
    assert set(get_args(Stock)) == usable


@pytest.mark.parametrize("name", get_args(Stock))
def test_each_stock_strategy_trains(tiny_study, name):
    options, mods = {}, "[]"
    if "Privacy" in name:
        options = {"noise_multiplier": 0.01} | ({"clipping_norm": 1} if "Fixed" in name else {})
    if "ClientSide" in name:
        mods = "[fixedclipping_mod]" if "Fixed" in name else "[adaptiveclipping_mod]"
    rig = Rig(tiny_study(*flower(name, **options), f"federation.mods={mods}"))
    weights = model(rig)
    assert not np.array_equal(weights["head.weight"], rig.initial["head.weight"])
    assert all(array.dtype == rig.initial[key].dtype and np.isfinite(array).all() for key, array in weights.items())
    assert (weights["body.1.running_var"] > 0).all()


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (flower("FedAvg"), ["strategy=fedavg"]),
        (flower("FedProx", proximal_mu=3), ["strategy=fedprox", "strategy.mu=3"]),
        (flower("flwr.serverapp.strategy.FedAdam", eta=0.003), ["strategy=fedadam"]),
    ],
)
def test_flowers_strategy_gives_the_model_of_ours(tiny_study, theirs, ours):
    found, expected = (model(Rig(tiny_study(*chosen, "audio.optimizer=sgd"))) for chosen in (theirs, ours))
    for name, array in expected.items():
        np.testing.assert_allclose(found[name], array, atol=1e-5, err_msg=name)


def test_a_subclass_samples_by_the_seed_and_keeps_its_state_over_a_kill(tiny_study, tmp_path):
    def kill(_name, message):
        if fields_of(message).get("step", {}).get("round") == 3:
            raise Interruption

    settings = *flower(f"{HERE}.Halving", start=8), "federation.rounds=4"
    killed, straight = (Rig(tiny_study(*settings, f"cache_dir={tmp_path}/{name}")) for name in "ab")
    with pytest.raises(Interruption):
        killed.train(Wiretap(killed.clients, kill))
    before = random.getstate()
    found, expected = model(killed, Wiretap(killed.clients)), model(straight)
    assert random.getstate() == before
    assert found["head.bias"] == pytest.approx(0.5)
    assert all(np.array_equal(found[name], array) for name, array in expected.items())
    assert [record.left_out for record in straight.clients[0].store(straight.train()).history()] == [False] * 8


def test_a_bad_update_never_reaches_flowers_strategy(tiny_study):
    def spoil(name, request, reply):
        if (name, request.metadata.message_type) == ("2", "train"):
            reply.tensors["head.bias"].fill(np.nan)

    rig = Rig(tiny_study(*flower("FedMedian")))
    assert np.isfinite(model(rig, TamperingGrid(rig.clients, spoil))["head.bias"]).all()


@pytest.mark.parametrize(("name", "reason"), [("Waiting", "waits for more clients"), ("Broken", "no usable model")])
def test_a_strategy_that_cannot_work_is_stopped(tiny_study, name, reason):
    with pytest.raises(UserError, match=reason):
        Rig(tiny_study(*flower(f"{HERE}.{name}"))).train()


@pytest.mark.parametrize("privacy", ["none", "secagg"])
def test_a_mod_changes_what_a_client_sends(tiny_study, privacy):
    rig = Rig(tiny_study(f"federation.mods=[message_size_mod,{HERE}.frozen_head_mod]", f"privacy={privacy}"))
    weights = model(rig)
    assert np.array_equal(weights["head.bias"], rig.initial["head.bias"])
    assert not np.array_equal(weights["head.weight"], rig.initial["head.weight"])


def test_the_stock_mods_that_need_no_strategy_of_their_own_run(tiny_study):
    needs_strategy = {"fixedclipping_mod", "adaptiveclipping_mod"}
    names = [f"{HERE}.local_dp" if name == "LocalDpMod" else name for name in stock_mods.__all__]
    rig = Rig(tiny_study(f"federation.mods=[{','.join(name for name in names if name not in needs_strategy)}]"))
    moved = np.linalg.norm(model(rig)["head.weight"] - rig.initial["head.weight"])
    assert 0 < moved <= 2 * local_dp.clipping_norm


def test_a_mod_that_refuses_gives_its_reason(tiny_study):
    with pytest.raises(UserError, match="requires the key 'clipping_norm'"):
        Rig(tiny_study("federation.mods=[fixedclipping_mod]")).train()


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (flower("FedAdm"), "Did you mean 'FedAdam'"),
        (flower("nowhere.Mine"), "cannot import 'nowhere.Mine'"),
        (flower("pathlib.Path"), "must be a subclass"),
        (flower("Strategy"), "must be a subclass"),
        (flower("FedAdam", speed=1), "unexpected keyword argument 'speed'"),
        (flower("DifferentialPrivacyServerSideFixedClipping"), "missing a required argument"),
        ((*flower("FedAvg"), "privacy=secagg"), "compares single clients' updates"),
        (flower("FedXgbBagging"), "XGBoost's trees"),
        (flower("flwr.serverapp.strategy.FedXgbCyclic"), "XGBoost's trees"),
        (["federation.mods=[secaggplus_mod]"], "set privacy=secagg"),
        (["federation.mods=[flwr.client.mod.secagg_mod]"], "set privacy=secagg"),
        (["federation.mods=[flwr.client.mod.fixedclipping_mod]"], "from flwr.clientapp.mod"),
        (["federation.mods=[LocalDpMod]"], "make an object of it"),
        (["federation.mods=[message_size_mod]", "privacy=dp"], "Leave federation.mods out"),
    ],
)
def test_a_mistake_is_named_before_any_work(overrides, reason):
    with pytest.raises(UserError, match=reason):
        load_study([*overrides, "output_dir=unused"])
