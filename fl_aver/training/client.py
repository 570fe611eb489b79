"""A client: its own utterances, and all that it can be asked to do with them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from time import perf_counter

import numpy as np

from fl_aver.branches.branch import Branch
from fl_aver.code_version import code_version
from fl_aver.corpus.utterance import Holding, Subset, Utterance
from fl_aver.features.cache import FeatureCache, open_features
from fl_aver.hashing import derive_seed, digest
from fl_aver.models.discriminant import DiscriminantHead
from fl_aver.processor import instruction_set
from fl_aver.settings import plain
from fl_aver.tensors import DamagedFile, Tensors, load_tensors, save_tensors, under_prefix
from fl_aver.training.decision import among, vote
from fl_aver.training.derived import windows_of
from fl_aver.training.descent import Correction, Penalty
from fl_aver.training.examples import Examples
from fl_aver.training.held_out import held_out_scores
from fl_aver.training.loop import Learner, learner_for
from fl_aver.training.plan import Step, Training
from fl_aver.training.rounds import Validation, diverged, run_rounds
from fl_aver.training.sharing import private_names, shareable
from fl_aver.training.site_head import fit_site_head
from fl_aver.training.start import absorbable, averaged_head, first_weights
from fl_aver.training.store import TOTALS, PrivateStore, Record, TrainingStore

# Thousands of clients may ask for one store, and building paths is slow.
_store_at = lru_cache(maxsize=64)(TrainingStore)


@dataclass(frozen=True)
class Workspace:
    cache_dir: Path
    device: str
    # It decides kernels and precision. A client takes it along to other machines, where its keys must stay the same.
    processor: str = field(default_factory=instruction_set)

    def features(self, branch: Branch) -> FeatureCache:
        return open_features(branch.front_end(), self.cache_dir, self.device)


@dataclass(frozen=True)
class Client:
    """All lasting state is in files, so a client can be restarted or moved to another worker between any two calls."""

    name: str
    holdings: Mapping[tuple[int, int], Holding]  # by (seed, fold)
    workspace: Workspace
    # Anything but 1 simulates a faulty client.
    update_scale: float = 1.0
    _digests: dict[tuple[int, int, bool], str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def holding(self, training: Training) -> Holding:
        held = self.holdings.get((training.seed, training.fold), Holding((), (), ()))
        return Holding((), (), held.test) if training.without == self.name else held

    def features(self, training: Training) -> FeatureCache:
        return self.workspace.features(training.branch)

    def learner(self, training: Training) -> Learner:
        return learner_for(training, self.workspace.device)

    def examples(self, training: Training, subset: Subset) -> Examples:
        return self.examples_of(training, self.holding(training).subset(subset), with_copies=subset == "train")

    def shared_examples(self, training: Training, subset: Subset) -> Examples:
        """Those from which anything is computed for the server. A real site may keep some back."""
        return self.examples(training, subset)

    def examples_of(self, training: Training, utterances: Sequence[Utterance], with_copies: bool = False) -> Examples:
        return Examples(utterances, windows_of(self, training, utterances, with_copies), training.classes)

    def holds(self, training: Training, subset: Subset) -> bool:
        """Whether it has any examples. That is known before a fusion's sources are trained."""
        if training.name == "calibration" and subset != "train":
            return False
        if training.sources:
            return any(self.holds(source, subset) and self.model_files(source) for source in training.sources)
        features, utterances = self.features(training), self.holding(training).subset(subset)
        return any(len(features.windows(utterance)) for utterance in utterances)

    def shares(self, training: Training, subset: Subset) -> bool:
        """Whether it has any `shared_examples`."""
        return self.holds(training, subset)

    def data_key(self, training: Training) -> str:
        """Test data is no part of it."""
        place, holding = (training.seed, training.fold, training.without == self.name), self.holding(training)
        if place not in self._digests:
            subsets = (holding.train, holding.validation)
            self._digests[place] = digest([[(dict(u.content), u.emotion, u.speaker) for u in s] for s in subsets])
        return self._digests[place]

    def fingerprint(self, training: Training) -> str:
        """Stands for all that this client brings to a training."""
        code = code_version(type(training.branch), __name__)
        inputs = [self.store(source).folder.name for source in training.sources] or self.features(training).key
        hardware = self.workspace.device, self.workspace.processor
        return digest(self.name, self.data_key(training), inputs, *hardware, code)

    def store(self, training: Training) -> TrainingStore:
        key = training.joint_key or digest(
            plain(training) | {"branch": training.branch.unshared().describe()}, self.fingerprint(training)
        )
        return _store_at(self.workspace.cache_dir, key)

    def private_store(self, training: Training) -> PrivateStore:
        return PrivateStore(self.store(training).folder / digest(self.name))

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
            if isinstance(learner.network, DiscriminantHead) and "scatter" in alone.totals and not training.init:
                # Calibration will ask for these, and would have to measure the scatter again.
                self._keep_held_out(training, alone.totals["scatter"])
        return True

    def model_files(self, training: Training) -> list[Path]:
        """Later files' tensors replace earlier ones'. A client that had nothing to train on, alone or for its private
        part, has none.
        """
        private = training.personalisation.private
        own_part = private and private_names(self.learner(training).network, training.personalisation)
        if (training.joint_key is None or own_part) and not self.holds(training, "train"):
            return []
        shared, personal = self.store(training).model, training.personalisation.applies or training.sites
        return [shared, own] if personal and (own := self.private_store(training).model).exists() else [shared]

    def weights(self, training: Training) -> Tensors:
        return {name: array for path in self.model_files(training) for name, array in load_tensors(path)[0].items()}

    def predict(self, training: Training, examples: Examples, allowed: np.ndarray) -> np.ndarray | None:
        """Each window's probabilities among the `allowed` classes. Clients with the same model share the scores."""
        if not (files := self.model_files(training)) or not len(examples) or not allowed.any():
            return None
        path = files[-1].with_name(f"scores-{digest([dict(u.content) for u in examples.utterances])}.safetensors")
        if not path.exists():
            save_tensors(path, {"scores": self.learner(training).scores(self.weights(training), examples)})
        scores = load_tensors(path)[0]["scores"]
        if not np.isfinite(scores).all():
            raise diverged(training, self.name)
        return among(scores, allowed)

    def held_out(self, training: Training) -> np.ndarray:
        """For a closed-form head: each training window's scores, had its speaker been left out. Copies have no row."""
        examples, path = self.examples(training, "train"), self.private_store(training).held_out
        if not path.exists():
            if self.private_store(training).model.exists():
                raise DamagedFile(path)
            if training.joint_key:
                totals = load_tensors(self.store(training).totals)[0]
            else:
                totals = self.learner(training).measure(self.weights(training), "scatter", examples)
            self._keep_held_out(training, totals)
        originals = self.examples_of(training, examples.utterances).counts
        return load_tensors(path)[0]["scores"][examples.places < originals[examples.owners]]

    def used_classes(self, training: Training) -> np.ndarray:
        """A mask of the classes that it may be given. A site has labels of its own, and a slice those of its corpus."""
        if not training.sites:
            return np.ones(len(training.classes), bool)
        return np.isin(training.classes, list(self._labels))

    def known_classes(self, training: Training) -> np.ndarray:
        """A mask of the classes that its finished model has seen examples of."""
        learner = self.learner(training)
        if training.joint_key and "head" not in training.personalisation.private:
            return learner.known_classes(self.weights(training))
        train = self.holding(training).train
        if not training.sources:
            features = self.features(training)
            train = tuple(utterance for utterance in train if len(features.windows(utterance)))
        return np.isin(training.classes, [utterance.emotion for utterance in train])

    @cached_property
    def _labels(self) -> set[str]:
        return {utterance.emotion for holding in self.holdings.values() for utterance in holding.utterances}

    def _used(self, training: Training, subset: Subset) -> Examples:
        return (self.shared_examples if training.joint_key else self.examples)(training, subset)

    def with_private(self, training: Training, number: int, shared: Tensors) -> Tensors:
        if not training.personalisation.private:
            return shared
        return first_weights(training, self.workspace.cache_dir) | shared | self.private_store(training).after(number)

    def _keep_held_out(self, training: Training, totals: Tensors) -> None:
        examples = self.examples(training, "train")
        scores = held_out_scores(self.learner(training), self.weights(training), totals, examples)
        save_tensors(self.private_store(training).held_out, {"scores": scores})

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
