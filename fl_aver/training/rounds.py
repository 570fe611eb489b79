"""The course of a training, whether one client trains alone or a server leads many: stages, rounds, checkpoints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from time import monotonic
from typing import NamedTuple, Protocol

from fl_aver.errors import UserError
from fl_aver.progress import track
from fl_aver.tensors import Tensors, load_tensors, save_tensors, under_prefix, with_prefix
from fl_aver.training.cancellation import stop_if_cancelled
from fl_aver.training.loop import Learner
from fl_aver.training.plan import Step, Stopping, Training
from fl_aver.training.sharing import private_names, returns_totals
from fl_aver.training.start import absorbable, averaged_head, first_weights
from fl_aver.training.store import Record, TrainingStore

# Steps that are quicker than this share a checkpoint. An error or Ctrl-C still keeps all that are finished.
CHECKPOINT_SECONDS = 2.0


class Validation(NamedTuple):
    """Sums, so that they add exactly across clients."""

    loss: float
    windows: int
    correct: int
    utterances: int


class Cohort(Protocol):
    """Whoever holds the data of a training."""

    def measure(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        """The sum of everyone's statistics."""

    def train(self, step: Step, weights: Tensors, memory: Tensors) -> tuple[Tensors, Tensors, list[Record]]:
        """The next weights, and what must be remembered for the next round. `memory` itself stays as it is."""

    def validate(self, step: Step, weights: Tensors) -> dict[str, Validation]:
        """By client, for those that have validation data."""


@dataclass
class _Progress:
    steps: int = 0
    history_bytes: int = 0
    stopped: bool = False
    lr_scale: float = 1.0
    best_step: int = 0
    best_loss: float | None = None
    stale_rounds: int = 0
    # The clients that are missing from some statistics.
    absent: Sequence[str] = ()

    def review(self, stopping: Stopping, validations: Mapping[str, Validation]) -> None:
        loss, windows, correct, utterances = map(sum, zip(*validations.values(), strict=True))
        improved = self.best_loss is None or loss / windows < self.best_loss
        self.stale_rounds = 0 if improved else self.stale_rounds + 1
        if improved:
            self.best_loss = loss / windows
        elif stopping.plateau_patience and self.stale_rounds % stopping.plateau_patience == 0:
            self.lr_scale *= stopping.plateau_factor
        if stopping.rule == "validation_loss":
            self.best_step = self.steps if improved else self.best_step
            self.stopped = self.stale_rounds >= stopping.patience
        elif stopping.rule == "accuracy":
            self.stopped = correct / utterances >= stopping.accuracy


@dataclass
class _Checkpoint:
    weights: Tensors
    memory: Tensors = field(default_factory=dict)
    best: Tensors = field(default_factory=dict)
    progress: _Progress = field(default_factory=_Progress)

    def save(self, store: TrainingStore) -> None:
        parts = with_prefix("weights", self.weights) | with_prefix("memory", self.memory)
        save_tensors(store.checkpoint, parts | with_prefix("best", self.best), vars(self.progress))

    @classmethod
    def load(cls, store: TrainingStore) -> _Checkpoint:
        tensors, progress = load_tensors(store.checkpoint)
        weights, memory, best = (under_prefix(part, tensors) for part in ("weights", "memory", "best"))
        return cls(weights, memory, best, _Progress(**progress))


def run_rounds(
    training: Training, learner: Learner, cohort: Cohort, store: TrainingStore, title: str, repeatable: bool = True
) -> None:
    """Goes on from the store's last checkpoint, and leaves the shared weights in `store.model`.

    Unless the cohort's earlier steps are `repeatable`, each step has a checkpoint before the next begins.
    """
    private = private_names(learner.network, training.personalisation)
    shared = [name for name in learner.initial if name not in private]
    first = first_weights(training, store.cache_dir)
    state = _Checkpoint.load(store) if store.checkpoint.exists() else _Checkpoint(learner.initial | first)
    # One order of tensors, after a resume too, since some strategies sum over them.
    state.weights = {name: state.weights[name] for name in shared}
    steps = len(learner.network.stages) + (training.rounds if training.branch.descends else 0)
    # Clients keep their private tensors for one step back only.
    interval = CHECKPOINT_SECONDS if repeatable and not private else 0
    saved, due = state, monotonic()
    try:
        for number in track(range(state.progress.steps + 1, steps + 1), title, steps, done=state.progress.steps):
            if state.progress.stopped:
                break
            stop_if_cancelled()
            state = _next(state, training, learner, cohort, store, last=number == steps)
            if number < steps and monotonic() >= due:
                state.save(store)
                saved, due = state, monotonic() + interval
        progress = state.progress
        facts = {"step": progress.best_step or progress.steps, "steps": progress.steps}
        facts["totals"] = returns_totals(training, learner.network)
        save_tensors(store.model, state.best or state.weights, facts)
    except BaseException:
        if state is not saved:
            state.save(store)
        raise
    store.checkpoint.unlink(missing_ok=True)


def _next(
    before: _Checkpoint, training: Training, learner: Learner, cohort: Cohort, store: TrainingStore, last: bool
) -> _Checkpoint:
    """Takes one step, and leaves `before` as it is."""
    progress, stages = replace(before.progress, steps=before.progress.steps + 1), learner.network.stages
    state, number = replace(before, progress=progress), progress.steps
    if number <= len(stages):
        step = Step(number=number, stage=stages[number - 1])
        totals, records = cohort.measure(step, state.weights)
        progress.absent = sorted({*progress.absent, *(record.client for record in records if record.left_out)})
        if last and returns_totals(training, learner.network):
            save_tensors(store.totals, totals, {"absent": [record.client for record in records if record.left_out]})
        totals = absorbable(totals, learner.network, first_weights(training, store.cache_dir))
        absorbed = learner.absorb(state.weights, step.stage, totals)
        state.weights = {name: absorbed[name] for name in state.weights}
        if last:
            state.weights |= averaged_head(training, store.cache_dir, state.weights)
    else:
        step = Step(
            number=number,
            round=number - len(stages),
            lr_scale=progress.lr_scale * training.branch.lr_share(number - len(stages), training.rounds),
            best=progress.best_step,
            absent=tuple(progress.absent),
        )
        state.weights, state.memory, records = cohort.train(step, state.weights, state.memory)
    if step.round or last:
        _validate(training, cohort, step, state, records)
    progress.history_bytes = store.append_history(records, after=progress.history_bytes)
    return state


def _validate(training: Training, cohort: Cohort, step: Step, state: _Checkpoint, records: list[Record]) -> None:
    validations = cohort.validate(step, state.weights)
    for record in records:
        if validation := validations.get(record.client):
            record.validation_loss = validation.loss / validation.windows
            record.validation_score = validation.correct / validation.utterances
    if validations:
        state.progress.review(training.stopping, validations)
    if state.progress.best_step == step.number:
        state.best = state.weights


def diverged(training: Training, client: str) -> UserError:
    return UserError(f"The {training.name} weights of client {client} are no longer finite. Lower {training.name}.lr.")
