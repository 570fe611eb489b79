"""The steps of a training that a client can be asked to take, in a federation or alone."""

from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from fl_aver.corpus.utterance import Subset
from fl_aver.hashing import derive_seed
from fl_aver.tensors import Tensors, save_tensors, under_prefix
from fl_aver.training.client_state import ClientState
from fl_aver.training.decision import among, vote
from fl_aver.training.descent import Correction, Penalty
from fl_aver.training.examples import Examples
from fl_aver.training.plan import Step, Training
from fl_aver.training.rounds import Validation, diverged, run_rounds
from fl_aver.training.sharing import is_solved, private_names, shareable
from fl_aver.training.site_head import fit_site_head
from fl_aver.training.start import absorbable, averaged_head, first_weights
from fl_aver.training.store import TOTALS, Record


@dataclass(frozen=True)
class Client(ClientState):
    def measure(self, training: Training, step: Step, shared: Tensors) -> Tensors:
        learner, weights = self.learner(training), self.with_private(training, step.number - 1, shared)
        totals = learner.measure(weights, step.stage, self._used(training, "train"))
        if training.personalisation.private:
            first = first_weights(training, self.workspace.cache_dir)
            absorbed = learner.absorb(weights, step.stage, absorbable(totals, learner.network, first))
            self._keep_private(training, step, absorbed)
            totals = shareable(totals, learner.network, training, learner.initial | weights, absorbed)
        return totals

    def train(
        self,
        training: Training,
        step: Step,
        shared: Tensors,
        correction: Correction | None = None,
        penalty: Penalty | None = None,
        stays_on_gpu: bool = False,
    ) -> tuple[Tensors, float, int]:
        """The new shared tensors, the mean loss and the number of examples."""
        learner, examples = self.learner(training), self._used(training, "train")
        seed = derive_seed("round", training.seed, training.fold, self.name, step.round)
        weights = self.with_private(training, step.number - 1, shared)
        weights, loss = learner.descend(
            weights, examples, training.local_epochs, seed, step.lr_scale, correction, penalty, stays_on_gpu
        )
        if private := private_names(learner.network, training.personalisation):
            self._keep_private(training, step, weights)
        # Naming a private tensor does not get it for the server.
        return {name: shared[name] if name in private else weights[name] for name in shared}, loss, len(examples)

    def validate(self, training: Training, step: Step, shared: Tensors) -> Validation | None:
        examples = self._used(training, "validation")
        if not len(examples):
            return None
        weights = self.with_private(training, step.number, shared)
        probabilities = among(self.learner(training).scores(weights, examples), self.used_classes(training))
        loss = -np.log(probabilities[np.arange(len(examples)), examples.labels].clip(1e-12)).sum()
        present = examples.counts > 0
        correct = vote(probabilities, examples.counts, "mean").argmax(axis=1) == examples.utterance_labels
        return Validation(float(loss), len(examples), int(correct[present].sum()), int(present.sum()))

    def finish(self, training: Training, step: Step, shared: Tensors) -> None:
        """Keeps the federation's model, and makes this client's own version of it."""
        store, totals = self.store(training), under_prefix(TOTALS, shared)
        shared = {name: array for name, array in shared.items() if not name.startswith(f"{TOTALS}/")}
        if not store.model.exists():
            save_tensors(store.model, shared, {"step": step.number})
        if totals and not store.totals.exists():
            save_tensors(store.totals, totals)
        site_head = totals and training.sites
        if not (training.personalisation.applies or site_head):
            return
        if (personal := self.private_store(training)).model.exists():
            return
        if training.personalisation.private:
            personal.check_not_emptied()
        own = personal.after(step.number)
        if site_head and len(examples := self.examples(training, "train")):
            sent = self.examples_of(training, ()) if self.name in step.absent else self._used(training, "train")
            if fitted := fit_site_head(self.learner(training), shared, totals, examples, sent):
                own = fitted.tensors
                save_tensors(personal.held_out, {"scores": fitted.held_out})
        if "head.weight" in own:
            own |= averaged_head(training, self.workspace.cache_dir, shared | own)
        epochs = training.personalisation.finetune_epochs
        if epochs and len(examples := self.examples(training, "train")):
            seed = derive_seed("fine-tuning", training.seed, training.fold, self.name)
            own, _ = self.learner(training).descend(shared | own, examples, epochs, seed)
        if own:
            personal.finish(own)

    def train_alone(self, training: Training) -> bool:
        """Says whether there was anything left to train."""
        if not self.holds(training, "train"):
            return False
        store = self.store(training)
        with store.claimed():
            if store.model.exists():
                return False
            title = f"Training {training.name} on the data of {self.name}"
            learner, alone = self.learner(training), _Alone(self, training)
            run_rounds(training, learner, alone, store, title)
            if is_solved(training, learner.network) and "scatter" in alone.totals and not training.init:
                # Calibration will ask for these, and would have to measure the scatter again.
                self._keep_held_out(training, alone.totals["scatter"])
        return True

    def _used(self, training: Training, subset: Subset) -> Examples:
        return (self.shared_examples if training.joint_key else self.examples)(training, subset)

    def with_private(self, training: Training, number: int, shared: Tensors) -> Tensors:
        if not training.personalisation.private:
            return shared
        return first_weights(training, self.workspace.cache_dir) | shared | self.private_store(training).after(number)

    def _keep_private(self, training: Training, step: Step, weights: Tensors) -> None:
        names = private_names(self.learner(training).network, training.personalisation)
        self.private_store(training).keep(step, {name: weights[name] for name in names})


@dataclass(frozen=True)
class _Alone:
    """The cohort of a client that trains by itself."""

    client: Client
    training: Training
    # By stage.
    totals: dict[str, Tensors] = field(default_factory=dict)

    def measure(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        start = perf_counter()
        totals = self.totals[step.stage] = self.client.measure(self.training, step, weights)
        return totals, [Record(self.client.name, step.round, perf_counter() - start)]

    def train(self, step: Step, weights: Tensors, memory: Tensors) -> tuple[Tensors, Tensors, list[Record]]:
        start = perf_counter()
        weights, loss, _ = self.client.train(self.training, step, weights, stays_on_gpu=True)
        if not np.isfinite(loss):
            raise diverged(self.training, self.client.name)
        return weights, memory, [Record(self.client.name, step.round, perf_counter() - start, loss)]

    def validate(self, step: Step, weights: Tensors) -> dict[str, Validation]:
        validation = self.client.validate(self.training, step, weights)
        return {self.client.name: validation} if validation else {}
