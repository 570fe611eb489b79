"""Whether adapting helps, measured on labelled speakers who are held out in turn."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fl_aver.corpus.utterance import NO_SPEAKER, Utterance, grouped
from fl_aver.training.calibration import Temperatures
from fl_aver.training.decision import Fusion
from fl_aver.training.stacking import FOLDS
from fl_aver.transfer.fitting import UNLABELLED, Source, fit, probabilities


def held_out_check(
    sources: Mapping[str, Source], labels: np.ndarray, utterances: Sequence[Utterance], fusion: Fusion
) -> tuple[dict[str, Any] | None, dict[str, float]]:
    """The UAR before and after, and the temperatures of the adapted model. It takes two labelled speakers."""
    labelled = np.flatnonzero(labels != UNLABELLED)
    speakers = sorted(grouped(labelled.tolist(), lambda take: utterances[take].speaker).keys() - {NO_SPEAKER})
    if len(speakers) < 2 or len(set(labels[labelled])) < 2:
        return None, {}
    outputs = (*sources, "fused")
    after = np.full((len(labels), len(outputs), len(next(iter(sources.values())).head.bias)), np.nan)
    for fold in range(min(FOLDS, len(speakers))):
        held = np.isin([utterance.speaker for utterance in utterances], speakers[fold::FOLDS])
        found = probabilities(sources, fit(sources, labels, np.flatnonzero(~held), fusion), fusion)
        for column, name in enumerate(outputs):
            after[held, column] = found[name][held] if name in found else np.nan
    tested = labelled[~np.isnan(after[labelled, -1, 0])]
    before = probabilities(sources, {name: source.head for name, source in sources.items()}, fusion)["fused"]
    check = {
        "speakers": len(speakers),
        "utterances": len(tested),
        "before": _uar(before[tested], labels[tested]),
        "after": _uar(after[tested, -1], labels[tested]),
        "margin": _margin(before[tested], after[tested, -1], labels[tested]),
    }
    # A lone modality's answer takes that modality's temperature.
    after[(~np.isnan(after[:, :-1, 0])).sum(axis=1) < 2, -1] = np.nan
    network = Temperatures(len(outputs))
    network.absorb("", network.measure("", torch.from_numpy(after[tested]), torch.from_numpy(labels[tested])))
    return check, dict(zip(outputs, network.temperatures.tolist(), strict=True))


def _uar(probabilities: np.ndarray, labels: np.ndarray) -> float:
    right = probabilities.argmax(axis=1) == labels
    return float(np.mean([right[labels == label].mean() for label in np.unique(labels)]))


def _margin(before: np.ndarray, after: np.ndarray, labels: np.ndarray) -> float:
    """The change in UAR that chance explains 95 times in 100, were each changed decision the toss of a coin."""
    changed = (before.argmax(axis=1) == labels) != (after.argmax(axis=1) == labels)
    counts = np.bincount(labels)
    return float(1.96 * np.linalg.norm(changed / counts[labels]) / np.count_nonzero(counts))
