import threading
from contextlib import closing

import numpy as np
import pytest

from fl_aver import startup
from fl_aver.federation.simulation import inprocess, processes
from fl_aver.federation.simulation.inprocess import InProcessGrid
from fl_aver.settings import settings
from tests import tiny
from tests.federation.rig import Rig

STUDY = ("partition=iid", "federation.clients=12", "federation.rounds=4", "split.validation=0.3", "dataset.takes=4")


class Eager(processes.Workers):
    """Its processes are ready before the first message, and it counts the replies that they give."""

    def __init__(self, clients):
        super().__init__(clients)
        self.answered = 0
        self._start(2)
        self.processes = [worker._process for worker in self._workers]
        while any(worker.nodes is None for worker in self._workers):
            self._arrived(wait=True)

    def _arrived(self, wait):
        replies = super()._arrived(wait)
        self.answered += sum(reply is not None for reply in replies.values())
        return replies


@pytest.fixture
def train(tiny_study, tmp_path, monkeypatch):
    """Trains alone and then with workers, checks that every client ends with the same bits, and gives the processes."""

    def weights(rig, grid):
        training = rig.train(grid)
        return [client.weights(training) for client in rig.clients]

    def train(*overrides, harm=lambda _: None):
        alone, helped = (Rig(tiny_study(*STUDY, *overrides, f"cache_dir={tmp_path / name}")) for name in "ab")
        monkeypatch.setattr(inprocess, "BRIEF_SECONDS", -1)
        expected = weights(alone, InProcessGrid(alone.clients))
        monkeypatch.setattr(inprocess, "BRIEF_SECONDS", 1e9)
        monkeypatch.setattr(inprocess, "Workers", Eager)
        with closing(InProcessGrid(helped.clients)) as grid:
            harm(grid._workers)
            np.testing.assert_equal(weights(helped, grid), expected)
        assert all(process.poll() is not None for process in grid._workers.processes)
        return grid._workers

    return train


def test_workers_give_the_same_bits_with_private_tensors_too(train):
    assert train("personalisation.private=[normalisation]").answered >= 24


def test_the_share_of_a_worker_that_dies_is_answered_at_home(train, monkeypatch):
    def kill_one_when_it_has_work(eager):
        send = processes.send

        def fatal(line, value):
            eager.processes[0].kill()
            send(line, value)

        monkeypatch.setattr(processes, "send", fatal)

    assert train(harm=kill_one_when_it_has_work).answered > 0


def test_workers_with_other_code_answer_nothing(train, monkeypatch):
    monkeypatch.setattr(processes, "code_of", lambda _: "as it was before an edit")
    assert train().answered == 0


@pytest.mark.parametrize("command", [True, False])
def test_only_a_command_starts_workers(tiny_study, monkeypatch, command):
    started = []
    monkeypatch.setattr(startup, "_is_command", command)
    monkeypatch.setattr(inprocess, "BRIEF_SECONDS", 1e9)
    monkeypatch.setattr(processes, "START_SECONDS", 0)
    monkeypatch.setattr(processes.Workers, "_start", lambda _, count: started.append(count))
    Rig(tiny_study(*STUDY)).train()
    assert bool(started) == command


def test_clients_use_a_class_that_was_defined_anew(tiny_study, tmp_path, monkeypatch):
    def train_with_a_new_class(cache):
        users = []

        @settings
        class Notebook(tiny.TinyAudio):
            def network(self, classes, pretrained=True):
                users.append(threading.current_thread().name)
                return super().network(classes)

        Notebook.__module__, Notebook.__qualname__ = tiny.__name__, "Notebook"
        monkeypatch.setattr(tiny, "Notebook", Notebook, raising=False)
        Rig(tiny_study("audio._target_=tests.tiny.Notebook", f"cache_dir={tmp_path / cache}")).train()
        return users

    for cache in "ab":
        assert any(name.startswith("client") for name in train_with_a_new_class(cache))
