"""Strategies with a client's side, on a problem small enough to follow by hand.

The model is one number x. A client's loss is a/2 (x - b)^2, and it takes one step of SGD for each of its examples.
"""

import numpy as np
import pytest
import torch
from torch import nn

from fl_aver.branches.branch import Branch
from fl_aver.corpus.utterance import Holding, Utterance
from fl_aver.federation.config import Federation
from fl_aver.federation.flower.records import fields_of
from fl_aver.federation.job import Job
from fl_aver.federation.privacy import Privacy
from fl_aver.federation.protection.secure import SecureAggregation
from fl_aver.federation.server_app import serve
from fl_aver.federation.strategies.fednova import FedNova
from fl_aver.federation.strategies.scaffold import Scaffold
from fl_aver.federation.strategies.strategy import FedProx, Strategy
from fl_aver.models.network import Network
from fl_aver.settings import settings
from fl_aver.training.client import Client
from fl_aver.training.client_state import Workspace
from fl_aver.training.examples import Examples
from fl_aver.training.plan import Training
from tests.federation.protection.wiretap import Interruption, Wiretap
from tests.federation.rig import Rig, TamperingGrid

OPEN = Privacy()
both_ways = pytest.mark.parametrize("privacy", [OPEN, SecureAggregation()], ids=["open", "masked"])


class Parabola(Network):
    def __init__(self):
        super().__init__()
        self.x = nn.Parameter(torch.zeros(()))

    def forward(self, windows):
        return windows[:, 0] / 2 * (self.x - windows[:, 1]) ** 2

    def loss(self, scores, labels):
        return scores.mean()


@settings
class OneNumber(Branch):
    def front_end(self):
        raise NotImplementedError

    def network(self, classes, pretrained=True):
        return Parabola()


class Quadratic(Client):
    """Its name is `a b steps`."""

    def examples(self, training, subset):
        a, b, steps = map(float, self.name.split())
        takes = [Utterance(id=str(i), speaker="s", emotion="e") for i in range(int(steps) * (subset == "train"))]
        return Examples(takes, [np.float32([[a, b]])] * len(takes), training.classes)

    def holds(self, training, subset):
        return subset == "train"

    def fingerprint(self, training):
        return self.name


def final_x(folder, names, strategy, rounds, privacy=OPEN, loses=lambda *_: False):
    clients = [Quadratic(name, {(0, 0): Holding((), (), ())}, Workspace(folder, "cpu")) for name in names]
    branch = OneNumber(lr=0.25, optimizer="sgd", batch_size=1)
    training = Training(
        name="audio", branch=branch, classes=("e",), seed=0, fold=0, rounds=rounds, local_epochs=1, threads=1
    )
    job = Job(training=training, joint=True, federation=Federation(), strategy=strategy, privacy=privacy)
    return clients[0].weights(serve(Wiretap(clients, loses), [job], folder)[job].training)["x"]


UNLIKE = ("1 0 2", "1 4 2", "2 2 2")


@both_ways
def test_scaffold_follows_algorithm_1_of_its_paper(tmp_path, privacy):
    # Round 1, from x = 0 and no variates: the clients end at y = 0, 7/4 and 3/2, so x = 13/12.
    # Option II gives c_i = (x - y) / (K lr) = 0, -7/2 and -3, whose mean is c = -13/6.
    # Round 2 steps with a (y - b) + c - c_i, where c - c_i = -13/6, 4/3 and 5/6: y = 299/192, 341/192 and 35/24.
    assert final_x(tmp_path / "1", UNLIKE, Scaffold(), 1, privacy) == pytest.approx(13 / 12, abs=1e-5)
    assert final_x(tmp_path / "2", UNLIKE, Scaffold(), 2, privacy) == pytest.approx(115 / 72, abs=1e-5)
    assert final_x(tmp_path / "3", UNLIKE, Scaffold(lr=0.5), 1, privacy) == pytest.approx(13 / 24, abs=1e-5)


@both_ways
def test_fednova_follows_the_update_rule_of_its_paper(tmp_path, privacy):
    # With 1, 2 and 2 steps the changes are 1, 7/4 and 3/2, and the weights 1/5, 2/5 and 2/5.
    # The mean change per step is 1/5 + 7/20 + 3/10 = 17/20, and the effective number of steps 9/5.
    names = "1 4 1", "1 4 2", "2 2 2"
    assert final_x(tmp_path / "nova", names, FedNova(), 1, privacy) == pytest.approx(153 / 100, abs=1e-5)
    assert final_x(tmp_path / "avg", names, Strategy(), 1, privacy) == pytest.approx(3 / 2, abs=1e-5)


@both_ways
def test_fedprox_adds_its_pull_to_each_gradient(tmp_path, privacy):
    # The second steps also subtract lr mu y = 0, 1/2 and 1/2.
    assert final_x(tmp_path, UNLIKE, FedProx(mu=2), 1, privacy) == pytest.approx(13 / 12 - 1 / 3, abs=1e-5)


# The sum of their losses is least at x = 3.
DRIFTING = ("1 0 4", "1 0.5 4", "3 4.8333333 4")


def in_round(number, client):
    def is_update(name, message):
        fields = fields_of(message)
        update = message.metadata.message_type == "train" or fields.get("stage") == "vector"
        return update and (name, fields["step"]["round"]) == (client, number)

    return is_update


@both_ways
def test_scaffold_reaches_the_optimum_that_fedavg_misses_even_if_a_reply_is_lost(tmp_path, privacy):
    """A client that kept the variate of its lost reply would leave the federation's wrong for good."""
    assert final_x(tmp_path, DRIFTING, Strategy(), 25) < 2.5
    lost = in_round(2, DRIFTING[2])
    assert final_x(tmp_path, DRIFTING, Scaffold(), 25, privacy, lost) == pytest.approx(3, abs=1e-3)


@both_ways
def test_a_clients_state_survives_a_kill_in_the_middle_of_a_round(tmp_path, privacy):
    def kill(name, message):
        if in_round(3, DRIFTING[1])(name, message):
            raise Interruption

    with pytest.raises(Interruption):
        final_x(tmp_path / "killed", DRIFTING, Scaffold(), 4, privacy, kill)
    resumed, straight = (final_x(tmp_path / name, DRIFTING, Scaffold(), 4, privacy) for name in ("killed", "straight"))
    assert resumed == straight
    assert not list(tmp_path.rglob("*.strategy"))


def test_an_update_without_its_extra_tensors_is_left_out(tiny_study, capsys):
    def tamper(name, _request, reply):
        if name == "1":
            reply.tensors.pop("extra/head.bias", None)

    rig = Rig(tiny_study("strategy=scaffold"))
    rig.train(TamperingGrid(rig.clients, tamper))
    assert "Left out client 1: it sent other tensors" in capsys.readouterr().err
