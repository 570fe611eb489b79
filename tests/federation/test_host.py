from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fl_aver.federation.simulation.host import HostGrid
from fl_aver.federation.simulation.inprocess import InProcessGrid
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.settings import settings
from tests.federation.rig import Rig

STUDY = ("partition=iid", "federation.clients=12", "federation.rounds=3", "federation.fraction=0.75")


class Counting(HostGrid):
    def __init__(self, clients):
        super().__init__(clients)
        self.asked = Counter()

    def _answer(self, message):
        self.asked[message.metadata.message_type] += 1
        return super()._answer(message)


@settings
class FirstWins(Strategy):
    """It reads single updates, and does not say so."""

    def combine(self, updates):
        return next(iter(updates)).change


def messages_for_the_same_result(rig):
    """Trains with and without a host, and counts the former's messages."""
    grid, results = Counting(rig.clients), []
    for training in (rig.train(grid), rig.train(InProcessGrid(rig.clients))):
        history = [replace(record, seconds=0) for record in rig.clients[0].store(training).history()]
        results.append(([client.weights(training) for client in rig.clients], history))
    np.testing.assert_equal(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]
    return grid.asked


@pytest.mark.parametrize("setting", ["federation.dropout=0.3", "strategy=fedadam", "personalisation.private=[head]"])
def test_a_host_answers_once_a_round_and_changes_no_bit(tiny_study, setting, monkeypatch):
    # The mean is then taken in several parts.
    monkeypatch.setattr("fl_aver.federation.updates.FOLD_BYTES", 20_000)
    asked = messages_for_the_same_result(Rig(tiny_study(*STUDY, setting)))
    assert (asked["train.hosted"], asked["train"]) == (3, 0)


def test_a_hosted_client_whose_update_is_not_finite_is_left_out_alone(tiny_study, capsys):
    rig = Rig(tiny_study(*STUDY, "federation.fraction=1"))
    rig.clients = [replace(client, update_scale=np.nan) if client.name == "5" else client for client in rig.clients]
    assert messages_for_the_same_result(rig)["train"] == 3 * 12
    assert capsys.readouterr().err.count("Left out client 5") == 2 * 3


@pytest.mark.parametrize(
    "setting",
    [
        "strategy=median",
        "strategy=scaffold",
        f"strategy._target_={__name__}.FirstWins",
        "privacy=secagg",
        "federation.upload=int8",
        "federation.mods=[arrays_size_mod]",
        "federation.clients=3",
        "audio._target_=fl_aver.branches.audio_cnn.AudioCnn",
    ],
)
def test_there_is_no_host_for_large_clients_or_where_single_updates_matter(tiny_study, setting):
    rig = Rig(tiny_study(*STUDY, setting))
    assert HostGrid(rig.clients).host_for(rig.job) is None
