"""Fits the last layers of a model to a new site's takes, of which few or none have a label.

The model's scores are first evened out over the site's takes, which removes what its rooms and its language add to
every one. A discriminant on the labelled takes is added. The classes that result then label the other takes, and a
discriminant on all of them brings in how the site's own takes vary.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch

from fl_aver.models.discriminant import Discriminant, DiscriminantHead
from fl_aver.training.decision import Fusion, decide, softmax

UNLABELLED = -1
# Guessed labels are often wrong, so their discriminant is shrunk further than one on true labels.
_GUESSED_SHRINKAGE = 3
# A mean and a deviation of a few takes are mostly chance, so the model's own count for this many takes.
_PRIOR_TAKES = 3, 20
_BATCH = 1024


class Head(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    # The classes that it has a row for.
    known: np.ndarray

    def scores(self, hidden: np.ndarray) -> np.ndarray:
        return hidden @ self.weight.T + self.bias

    def probabilities(self, hidden: np.ndarray) -> np.ndarray:
        return softmax(np.where(self.known, self.scores(hidden), -np.inf))

    def plus(self, other: Head, weight: float = 1) -> Head:
        """A class that one of them lacks gets that one's mean score from it."""
        ours, theirs = self._levelled(), other._levelled()
        return Head(ours.weight + weight * theirs.weight, ours.bias + weight * theirs.bias, self.known | other.known)

    def spread(self, hidden: np.ndarray) -> float:
        return float(self._levelled().scores(hidden)[:, self.known].std())

    def _levelled(self) -> Head:
        rows = np.column_stack([self.weight, self.bias])
        rows = np.where(self.known[:, None], rows - rows[self.known].sum(axis=0) / max(self.known.sum(), 1), 0)
        return Head(rows[:, :-1], rows[:, -1], self.known)


@dataclass(frozen=True)
class Source:
    """One branch of the model, and what its last layer reads of each take. A take without a signal has NaN."""

    head: Head
    hidden: np.ndarray
    # Whether the training data's `hidden` had a mean of 0 and a deviation of 1.
    standardised: bool
    discriminant: Discriminant

    def rows(self, takes: np.ndarray) -> np.ndarray:
        return takes[~np.isnan(self.hidden[takes, 0])]


def fit(sources: Mapping[str, Source], labels: np.ndarray, takes: np.ndarray, fusion: Fusion) -> dict[str, Head]:
    """New heads on the same `hidden`, from the `takes` with these indices."""
    heads = {name: _first_head(source, labels, source.rows(takes)) for name, source in sources.items()}
    if (labels[takes] != UNLABELLED).all():
        return heads
    fused = probabilities(sources, heads, fusion)["fused"]
    guessed = np.where(labels == UNLABELLED, fused.argmax(axis=1), labels)
    for name, source in sources.items():
        rows = source.rows(takes)
        if len(set(guessed[rows])) > 1:
            hidden, first = source.hidden[rows], heads[name]
            learnt = own_head(source, guessed, rows, _GUESSED_SHRINKAGE)
            both = first.plus(learnt, first.spread(hidden) / max(learnt.spread(hidden), 1e-9))
            heads[name] = Head(both.weight / 2, both.bias / 2, both.known)
    return heads


def probabilities(sources: Mapping[str, Source], heads: Mapping[str, Head], fusion: Fusion) -> dict[str, np.ndarray]:
    """For every take, by branch and fused."""
    voted = {name: head.probabilities(sources[name].hidden) for name, head in heads.items() if head.known.any()}
    return voted | decide(fusion, voted, {name: heads[name].known for name in voted})


def moments(hidden: np.ndarray, shares: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The site's mean and deviation of features that were standardised on the training data."""
    count, (for_mean, for_deviation) = len(hidden), _PRIOR_TAKES
    mean = np.average(hidden, axis=0, weights=shares)
    variance = np.average((hidden - mean) ** 2, axis=0, weights=shares)
    variance = (count * variance + for_deviation) / (count + for_deviation)
    return mean * count / (count + for_mean), np.sqrt(variance)


def own_head(source: Source, labels: np.ndarray, rows: np.ndarray, shrinkage: float = 1) -> Head:
    """The discriminant of these takes alone."""
    settings, classes = source.discriminant, len(source.head.bias)
    discriminant = Discriminant(settings.group, settings.shrinkage * shrinkage, settings.temperature)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network = DiscriminantHead(source.hidden.shape[1], classes, discriminant)
        for stage in network.stages:
            totals: dict[str, torch.Tensor] = {}
            for part in np.array_split(rows, -(-len(rows) // _BATCH)):
                sums = network.measure(stage, torch.from_numpy(source.hidden[part]), torch.from_numpy(labels[part]))
                totals = {name: totals.get(name, 0) + values for name, values in sums.items()}
            network.absorb(stage, totals)
        head = Head(network.head.weight.numpy(), network.head.bias.numpy(), network.known_classes().numpy())
        return _reading(head, network.standardiser.mean.numpy(), network.standardiser.scale.numpy())


def _first_head(source: Source, labels: np.ndarray, rows: np.ndarray) -> Head:
    if not len(rows):
        return source.head
    hidden, labelled = source.hidden[rows], rows[labels[rows] != UNLABELLED]
    # Where all labels are known, so is the mix of emotions, and it must not pass for the site's offset.
    shares = 1 / np.bincount(labels[rows])[labels[rows]] if len(labelled) == len(rows) else None
    head = _reading(source.head, *moments(hidden, shares)) if source.standardised else source.head
    head = _evened(head, hidden, shares)
    if len(set(labels[labelled])) < 2:
        return head
    head = head.plus(own_head(source, labels, labelled))
    return head if len(labelled) == len(rows) else _evened(head, hidden)


def _reading(head: Head, mean: np.ndarray, scale: np.ndarray) -> Head:
    """The head that gives for x what `head` gives for (x - mean) / scale."""
    weight = head.weight / scale
    return Head(weight, head.bias - weight @ mean, head.known)


def _evened(head: Head, hidden: np.ndarray, shares: np.ndarray | None = None) -> Head:
    """With the biases at which every class gets the same total probability, which is what UAR asks for."""
    scores, shift = head.scores(hidden)[:, head.known], np.zeros(head.known.sum())
    for _ in range(50 if len(shift) else 0):
        shift -= np.log(np.average(softmax(scores + shift), axis=0, weights=shares).clip(1e-12) * len(shift))
    bias = head.bias.copy()
    bias[head.known] += shift
    return Head(head.weight, bias, head.known)
