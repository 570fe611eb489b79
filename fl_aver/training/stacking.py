"""Weighs several models' scores by how they do on training speakers who are held out in turn."""

from collections.abc import Sequence

import numpy as np

from fl_aver.corpus.utterance import grouped
from fl_aver.training.decision import softmax
from fl_aver.training.examples import Examples

FOLDS = 4
# The pull towards equal weights, as a number of utterances. A few held-out ones would otherwise decide by chance.
_PRIOR = 10.0


def held_out_parts(examples: Examples) -> list[list[int]]:
    """Utterances' indices in up to `FOLDS` parts of like size: whole speakers, unless there is only one."""
    present = np.flatnonzero(examples.counts).tolist()
    units = list(grouped(present, lambda index: examples.utterances[index].speaker).values())
    if len(units) < 2:
        units = [[index] for index in sorted(present, key=lambda index: examples.utterance_labels[index])]
    parts: list[list[int]] = [[] for _ in units[:FOLDS]]
    for unit in sorted(units, key=len, reverse=True):
        min(parts, key=len).extend(unit)
    return parts


def stacking_weights(scores: Sequence[np.ndarray], parts: Sequence[Examples]) -> np.ndarray:
    """The shares, which sum to 1, with the least cross-entropy when classes weigh alike.

    `scores` has [windows, classes, models] for each part, from models that were fitted without it. Their common
    temperature is fitted too, so that no model wins by being less sure.
    """
    from scipy.optimize import minimize

    counts = np.array([np.bincount(part.labels, minlength=scores[0].shape[1]) for part in parts])
    held = counts.sum(axis=0) > 0
    # A class that lies in one part alone was not learnt without it, and tells nothing.
    telling = (counts > 0).sum(axis=0) > 1
    labels = np.concatenate([part.labels for part in parts])
    stacked, labels = np.concatenate(scores, dtype=np.float64)[telling[labels]][:, held], labels[telling[labels]]
    even = np.full(stacked.shape[2], 1 / stacked.shape[2])
    if not len(labels):
        return even
    truth = np.eye(len(held))[labels][:, held]
    row_weights = 1 / (counts.sum(axis=0)[labels] * telling.sum())
    pull = _PRIOR / sum(len(part.utterances) for part in parts)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        probabilities, shares = softmax(stacked @ weights), weights / weights.sum()
        entropy = -row_weights @ np.log((probabilities * truth).sum(axis=1).clip(1e-300))
        slope = np.einsum("n,nc,nck->k", row_weights, probabilities - truth, stacked)
        away = shares - even
        return entropy + pull * away @ away, slope + 2 * pull * (away - away @ shares) / weights.sum()

    bounds = [(1e-6, None)] * len(even)
    weights = minimize(loss, even / 2, jac=True, bounds=bounds, method="L-BFGS-B", tol=1e-12).x
    return weights / weights.sum()
