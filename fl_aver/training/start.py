"""`init=MODEL`, within a training: a saved network, fitted to this study's classes.

Gradient descent starts from it, and keeps its normaliser. A closed-form head has no start, so it is solved as usual
and then averaged with the saved one.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl_aver.corpus.labels import standard_emotion
from fl_aver.hashing import derive_seed
from fl_aver.models.network import Network
from fl_aver.tensors import Tensors, load_tensors, save_tensors, under_prefix
from fl_aver.training.plan import Training
from fl_aver.training.store import TrainingStore

_MEAN, _SCALE = "standardiser.mean", "standardiser.scale"


class Start(NamedTuple):
    """A saved model's networks, as they lie in the cache and travel to sites."""

    # With the branch's name as a prefix.
    tensors: Tensors
    # By branch, the class of each row of its head. A class that it never saw is None.
    classes: Mapping[str, Sequence[str | None]]

    def keep(self, cache_dir: Path) -> int:
        """Gives the digest under which trainings find it."""
        contents = {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in self.tensors.items()}
        if not (file := start_file(cache_dir, key := derive_seed(contents, self.classes))).exists():
            save_tensors(file, self.tensors, self.classes)
        return key


def read_start(cache_dir: Path, key: int) -> Start:
    return Start(*load_tensors(start_file(cache_dir, key)))


def start_file(cache_dir: Path, key: int) -> Path:
    return TrainingStore(cache_dir, f"{key:032x}").model


@lru_cache(maxsize=4)
def _saved(cache_dir: Path, key: int, name: str, classes: tuple[str, ...]) -> Tensors:
    start = read_start(cache_dir, key)
    if name not in start.classes:
        return {}
    rows = {standard_emotion(label): row for row, label in enumerate(start.classes[name]) if label}
    tensors = {n: array for n, array in under_prefix(name, start.tensors).items() if n != "class_weights"}
    for n, array in tensors.items():
        if n.startswith("head.") and array.shape[:1] == (len(start.classes[name]),):
            # A new class scores as the saved ones do on average.
            neutral = array[list(rows.values())].mean(axis=0)
            found = (rows.get(standard_emotion(label)) for label in classes)
            tensors[n] = np.stack([neutral if row is None else array[row] for row in found])
    return tensors


def saved_weights(training: Training, cache_dir: Path) -> Tensors:
    return {} if training.init is None else _saved(cache_dir, training.init, training.name, training.classes)


def first_weights(training: Training, cache_dir: Path) -> Tensors:
    """Those that replace a new network's."""
    return saved_weights(training, cache_dir) if training.branch.descends else {}


def absorbable(totals: Tensors, network: Network, first: Tensors) -> Tensors:
    """Saved weights fit their own normaliser alone, so its statistics are left out."""
    return {name: array for name, array in totals.items() if not first or network.serves.get(name) != "normalisation"}


def averaged_head(training: Training, cache_dir: Path, solved: Tensors) -> Tensors:
    """The tensors to replace in `solved`, so that its scores become the mean of its own and the saved head's."""
    saved = saved_weights(training, cache_dir)
    if training.branch.descends or "head.weight" not in saved.keys() & solved.keys():
        return {}
    # The saved head, as it acts on features that are standardised like the solved one's.
    per_feature, own = saved["head.weight"] / saved[_SCALE], saved | solved
    weight, bias = per_feature * own[_SCALE], saved["head.bias"] + per_feature @ (own[_MEAN] - saved[_MEAN])
    return {"head.weight": (solved["head.weight"] + weight) / 2, "head.bias": (solved["head.bias"] + bias) / 2}
