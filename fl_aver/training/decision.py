"""From windows to a decision: voting within a modality, then late fusion across modalities."""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from fl_aver.branches.branch import Branch
from fl_aver.corpus.utterance import MODALITIES, Modality
from fl_aver.settings import NonNegative, Plugin, settings

Voting = Literal["mean", "max", "majority"]
FusionName = Literal["middle", "early"]

_TIE_BREAK = 1e-4
_LEAST_PROBABILITY = 1e-12


def softmax(scores: np.ndarray) -> np.ndarray:
    exponentials = np.exp(scores.astype(np.float64) - scores.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def among(scores: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Probabilities over the `allowed` classes alone. The others get 0."""
    return softmax(np.where(allowed, scores, -np.inf))


def vote(probabilities: np.ndarray, counts: np.ndarray, rule: Voting) -> np.ndarray:
    """One row per utterance, from `counts[i]` consecutive rows of windows each. An utterance with none gets NaN."""
    present = counts > 0
    starts = (np.cumsum(counts) - counts)[present]
    if rule == "majority":
        winners = np.eye(probabilities.shape[1])[probabilities.argmax(axis=1)]
        probabilities = winners + _TIE_BREAK * probabilities
    totals = (np.maximum if rule == "max" else np.add).reduceat(probabilities, starts, axis=0)
    voted = np.full((len(counts), probabilities.shape[1]), np.nan)
    voted[present] = totals / totals.sum(axis=1, keepdims=True)
    return voted


@settings
class FusionWeights:
    audio: NonNegative = 0.5
    video: NonNegative = 0.5
    text: NonNegative = 0.5


@settings
class Fusion(Plugin):
    """Late fusion: the weighted `mean` of the modalities' probabilities, or their weighted `product`."""

    weights: FusionWeights = FusionWeights()
    rule: Literal["mean", "product"] = "mean"

    def branches(self, parts: Mapping[Modality, Branch]) -> dict[FusionName, Branch]:
        """The networks to train on top of `parts`. `fuse` finds their probabilities under these names."""
        return {}

    def fuse(self, voted: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """From each branch's probabilities to those of `fused`, and of any other fusion that is shown beside it."""
        return {"fused": self.late(voted)}

    def late(self, voted: Mapping[str, np.ndarray]) -> np.ndarray:
        """Rows of NaN mark a missing modality. An utterance that has none at all gets equal probabilities."""
        voted = {name: rows for name, rows in voted.items() if name in MODALITIES}
        stacked = np.stack(list(voted.values()))
        present = ~np.isnan(stacked[..., :1])
        weights = np.array([getattr(self.weights, modality) for modality in voted])[:, None, None] * present
        # A modality of weight zero still decides for an utterance that has nothing else.
        weights = np.where(weights.sum(axis=0) > 0, weights, present)
        weights = np.where(present.any(axis=0), weights, 1)
        weights = weights / weights.sum(axis=0)
        stacked = np.nan_to_num(stacked, nan=1 / stacked.shape[-1])
        if self.rule == "product":
            return softmax((weights * np.log(stacked.clip(_LEAST_PROBABILITY))).sum(axis=0))
        return (weights * stacked).sum(axis=0)


def decide(fusion: Fusion, voted: Mapping[str, np.ndarray], known: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Fuses branches of which each knows only some classes, given in `known` as a mask.

    On a class that it never saw, a branch has no say: it passes on the opinion of those that did.
    """
    if all(mask.all() for mask in known.values()):
        return fusion.fuse(voted)
    answers = {name: ~np.isnan(rows[:, :1]) for name, rows in voted.items()}
    knowing = np.sum([answers[name] & known[name] for name in voted], axis=0)
    opinion = np.nansum(list(voted.values()), axis=0) / knowing.clip(1)
    completed = {}
    for name, rows in voted.items():
        lent = np.where(known[name], 0, opinion)
        completed[name] = _normalised(lent + rows * (1 - lent.sum(axis=1, keepdims=True)).clip(0))
    # An utterance that no branch can read gets equal probabilities.
    possible = np.where(knowing.any(axis=1, keepdims=True), knowing > 0, np.any(list(known.values()), axis=0))
    return {name: _normalised(rows * possible) for name, rows in fusion.fuse(completed).items()}


def tempered(probabilities: np.ndarray, temperature: np.ndarray | float) -> np.ndarray:
    """Above 1, the temperature lowers the confidence. The order of the classes stays, and so does a 0."""
    with np.errstate(divide="ignore"):
        return softmax(np.log(probabilities) / temperature)


def calibrated(decided: Mapping[str, np.ndarray], temperatures: Mapping[str, float]) -> dict[str, np.ndarray]:
    """Tempers each modality and `fused`, which takes a modality's temperature where only that one answered."""
    if not temperatures:
        return dict(decided)
    answers = {name: ~np.isnan(decided[name][:, :1]) for name in MODALITIES if name in decided}
    own = sum(answered * temperatures[name] for name, answered in answers.items())
    fused = np.where(sum(answers.values()) == 1, own, temperatures["fused"])
    return {name: tempered(rows, fused if name == "fused" else temperatures[name]) for name, rows in decided.items()}


def _normalised(rows: np.ndarray) -> np.ndarray:
    """A row in which no class is possible becomes NaN, which stands for no answer."""
    with np.errstate(invalid="ignore"):
        return rows / rows.sum(axis=1, keepdims=True)
