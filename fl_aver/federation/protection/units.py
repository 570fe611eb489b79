"""A client's windows, grouped by protected unit."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from fl_aver.federation.protection.differential import Unit
from fl_aver.training.batches import batches
from fl_aver.training.examples import Examples

# The greatest length of a unit's term. The noise assumes 1, and the rest is room for rounding errors.
BOUND = 0.999


@dataclass(frozen=True)
class Units:
    examples: Examples
    # For each unit that has any windows, their indices.
    windows: list[np.ndarray]
    device: str

    @classmethod
    def of(cls, examples: Examples, unit: Unit, device: str) -> Units:
        owners = {
            "utterance": [utterance.id for utterance in examples.utterances],
            "speaker": [utterance.speaker for utterance in examples.utterances],
            "client": [""] * len(examples.utterances),
        }[unit]
        grouped: dict[str, list[int]] = {}
        for window, utterance in enumerate(examples.owners):
            grouped.setdefault(owners[utterance], []).append(window)
        return cls(examples, [np.array(indices) for indices in grouped.values()], device)

    def batches(self, indices: np.ndarray, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return batches(self.examples, indices, size, self.device)


def clipping_factor(length: float, longest: float) -> float:
    """The factor that clips a vector to `longest`, and scales that to 1. What is not finite counts for nothing."""
    return BOUND / max(length, longest) if np.isfinite(length) else 0.0
