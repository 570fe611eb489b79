"""What a client holds: its utterances, their windows, and the models that its finished trainings left."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from fl_aver.branches.branch import Branch
from fl_aver.code_version import code_version
from fl_aver.corpus.utterance import Holding, Subset, Utterance
from fl_aver.features.cache import FeatureCache, open_features
from fl_aver.hashing import digest
from fl_aver.processor import instruction_set
from fl_aver.settings import plain
from fl_aver.tensors import DamagedFile, Tensors, load_tensors, save_tensors
from fl_aver.training.decision import among
from fl_aver.training.derived import windows_of
from fl_aver.training.examples import Examples
from fl_aver.training.held_out import held_out_scores
from fl_aver.training.loop import Learner, learner_for
from fl_aver.training.plan import Training
from fl_aver.training.rounds import diverged
from fl_aver.training.sharing import private_names
from fl_aver.training.store import PrivateStore, TrainingStore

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
class ClientState:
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
        code = code_version(type(training.branch), "fl_aver.training.client")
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

    def _keep_held_out(self, training: Training, totals: Tensors) -> None:
        examples = self.examples(training, "train")
        scores = held_out_scores(self.learner(training), self.weights(training), totals, examples)
        save_tensors(self.private_store(training).held_out, {"scores": scores})
