import numpy as np
import pytest

from fl_aver.tensors import load_tensors
from fl_aver.training import rounds
from fl_aver.training.loop import learner_for
from fl_aver.training.plan import Stopping, Training
from fl_aver.training.rounds import Validation, run_rounds
from fl_aver.training.store import Record, TrainingStore
from tests.tiny import TinyAudio


class Scripted:
    """Validates as told, and stamps the round into the weights."""

    def __init__(self, losses, correct=(0,) * 9):
        self.losses, self.correct, self.scales = losses, correct, []

    def train(self, step, weights, memory):
        self.scales.append(step.lr_scale)
        return weights | {"head.bias": np.full(2, step.round, np.float32)}, memory, [Record("1", step.round, 0.0)]

    def validate(self, step, weights):
        return {"1": Validation(self.losses[step.round - 1], 1, self.correct[step.round - 1], 10)}


def final_round(tmp_path, cohort, repeatable=True, **stopping):
    fixed = {"name": "audio", "classes": ("a", "b"), "seed": 0, "fold": 0, "local_epochs": 1, "threads": 1}
    training = Training(branch=TinyAudio(), rounds=len(cohort.losses), stopping=Stopping(**stopping), **fixed)
    store = TrainingStore(tmp_path, "key")
    with store.claimed():
        run_rounds(training, learner_for(training, "cpu"), cohort, store, "Training", repeatable)
    return load_tensors(store.model)[0]["head.bias"][0], len(store.history())


@pytest.mark.parametrize(
    ("stopping", "kept", "run"),
    [({}, 7, 7), ({"rule": "validation_loss", "patience": 2}, 2, 4), ({"rule": "accuracy", "accuracy": 0.6}, 3, 3)],
)
def test_stopping_rules(tmp_path, stopping, kept, run):
    cohort = Scripted(losses=[5, 3, 4, 4, 1, 1, 1], correct=[2, 5, 6, 7, 7, 7, 7])
    assert final_round(tmp_path, cohort, **stopping) == (kept, run)


def test_the_learning_rate_drops_on_a_plateau(tmp_path):
    cohort = Scripted(losses=[5, 6, 6, 6, 6, 4, 6])
    final_round(tmp_path, cohort, plateau_patience=2)
    assert cohort.scales == [1, 1, 1, 0.5, 0.5, 0.25, 0.25]


class Interrupted(Scripted):
    """Its memory counts the rounds. It notes the checkpoint that a kill would leave, and fails in round 5."""

    def __init__(self, store, fails):
        super().__init__(losses=[1] * 7)
        self.store, self.fails, self.on_disk, self.counted = store, fails, [], []

    def train(self, step, weights, memory):
        self.on_disk.append(load_tensors(self.store.checkpoint)[1]["steps"] if step.round > 1 else 0)
        memory = {"rounds": memory.get("rounds", np.zeros(1)) + 1}
        self.counted.append(memory["rounds"][0])
        return super().train(step, weights, memory)

    def validate(self, step, weights):
        if self.fails and step.round == 5:
            raise KeyboardInterrupt
        return super().validate(step, weights)


@pytest.mark.parametrize(("repeatable", "on_disk"), [(True, [0, 1, 1, 1, 1]), (False, [0, 1, 2, 3, 4])])
def test_quick_rounds_share_a_checkpoint_and_an_interrupt_keeps_them_all(tmp_path, monkeypatch, repeatable, on_disk):
    monkeypatch.setattr(rounds, "CHECKPOINT_SECONDS", 1e9)
    first, second = (Interrupted(TrainingStore(tmp_path, "key"), fails) for fails in (True, False))
    with pytest.raises(KeyboardInterrupt):
        final_round(tmp_path, first, repeatable)
    assert first.on_disk == on_disk
    assert final_round(tmp_path, second, repeatable) == (7, 7)
    assert second.counted == [5, 6, 7]
