"""A training's windows. Those that come from the client's own trained networks are made once, and kept."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import numpy as np

from fl_aver.branches.generator import Generator, generator_of
from fl_aver.branches.joined import Joined
from fl_aver.corpus.utterance import Subset, Utterance
from fl_aver.features.cache import FeatureCache
from fl_aver.hashing import derive_seed, digest
from fl_aver.tensors import Tensors, load_tensors, save_tensors
from fl_aver.training.calibration import Calibration
from fl_aver.training.examples import Examples
from fl_aver.training.loop import Learner
from fl_aver.training.plan import Personalisation, Stopping, Training
from fl_aver.training.store import PrivateStore, TrainingStore


class Holder(Protocol):
    """What is needed here of a `Client`."""

    @property
    def name(self) -> str: ...
    def features(self, training: Training) -> FeatureCache: ...
    def learner(self, training: Training) -> Learner: ...
    def store(self, training: Training) -> TrainingStore: ...
    def private_store(self, training: Training) -> PrivateStore: ...
    def holds(self, training: Training, subset: Subset) -> bool: ...
    def examples_of(self, training: Training, utterances: Sequence[Utterance]) -> Examples: ...
    def model_files(self, training: Training) -> list[Path]: ...
    def weights(self, training: Training) -> Tensors: ...
    def used_classes(self, training: Training) -> np.ndarray: ...
    def held_out(self, training: Training) -> np.ndarray: ...


def windows_of(client: Holder, training: Training, utterances: Sequence[Utterance], to_train: bool) -> list[np.ndarray]:
    """What the training's network reads of each utterance."""
    if isinstance(training.branch, Joined):
        return _joined(client, training, training.branch, utterances, to_train) if utterances else []
    if isinstance(training.branch, Calibration):
        if not (to_train and utterances):
            return [np.empty(0)] * len(utterances)
        sources = [source for source in training.sources if client.holds(source, "train")]
        held_out = {str(s.name): (client.examples_of(s, utterances), client.held_out(s)) for s in sources}
        return training.branch.windows(held_out, client.used_classes(training))
    features = client.features(training)
    windows = [features.windows(utterance, with_copies=to_train) for utterance in utterances]
    if to_train and (generator := generator_of(training.branch)) and any(map(len, windows)):
        made = _generated(client, training, generator, Examples(utterances, windows, training.classes))
        return [np.concatenate([real, new]) if len(real) else real for real, new in zip(windows, made, strict=True)]
    return windows


def lineage(training: Training) -> Iterator[Training]:
    """The training, and all those that its windows come from."""
    yield training
    for source in training.sources:
        yield from lineage(source)
    if generator := generator_of(training.branch):
        yield _fitting(training, generator)


def _joined(
    client: Holder, training: Training, branch: Joined, utterances: Sequence[Utterance], to_train: bool
) -> list[np.ndarray]:
    def make() -> list[np.ndarray]:
        # What a client withholds from a branch's training, it withholds from the fusion's too.
        sources = [s for s in training.sources if (client.holds(s, "train") if to_train else client.model_files(s))]
        read = {source.name: _read(client, source, branch, utterances) for source in sources}
        return [branch.join({name: rows[index] for name, rows in read.items()}) for index in range(len(utterances))]

    name = digest(to_train, [dict(utterance.content) for utterance in utterances])
    return _kept(client.private_store(training).folder.with_suffix(f".windows-{name}.safetensors"), make)


def _read(client: Holder, source: Training, branch: Joined, utterances: Sequence[Utterance]) -> list[np.ndarray]:
    if branch.reads == "windows":
        return [client.features(source).windows(utterance) for utterance in utterances]
    examples = client.examples_of(source, utterances)
    means = client.learner(source).embeddings(client.weights(source), examples)
    return [mean[None][: min(count, 1)] for mean, count in zip(means, examples.counts, strict=True)]


def _generated(client: Holder, training: Training, generator: Generator, real: Examples) -> list[np.ndarray]:
    """One new window for each real one, from a generator that is fitted to these alone."""
    fitting = _fitting(training, generator)

    def make() -> list[np.ndarray]:
        learner, seed = client.learner(fitting), derive_seed("generator", training.seed, training.fold, client.name)
        weights, _ = learner.descend(learner.initial, real, generator.epochs, seed)
        return _split(learner.scores(weights, real), real.counts)

    # A real site may keep some of its training takes out of the federated arm.
    name = digest([dict(utterance.content) for utterance in real.utterances])
    return _kept(client.store(fitting).folder / f"generated-{name}.safetensors", make)


def _fitting(training: Training, generator: Generator) -> Training:
    # No term of the federation is in its key, so the arms of a study share one generator for each client.
    alone = replace(training, init=None, joint_key=None, personalisation=Personalisation(), stopping=Stopping())
    return replace(alone, branch=generator, rounds=1, local_epochs=generator.epochs)


def _kept(path: Path, make: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
    if not path.exists():
        windows = make()
        save_tensors(path, {"rows": np.concatenate(windows), "counts": np.array([len(rows) for rows in windows])})
    stored = load_tensors(path)[0]
    return _split(stored["rows"], stored["counts"])


def _split(rows: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    return np.split(rows, np.cumsum(counts)[:-1])
