"""A linear classifier on standardised features, trained by gradient descent."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from fl_aver.models.network import Network

# As a share of the mean variance, so that a feature which barely varies is not blown up.
_VARIANCE_FLOOR = 1e-4


class Standardiser(nn.Module):
    normalises = True
    serves: ClassVar[Mapping[str, str]] = {"sums": "normalisation", "squares": "normalisation"}
    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean).div_(self.scale)

    def fit(self, count: Tensor, sums: Tensor, squares: Tensor) -> None:
        self.mean.copy_(sums / count)
        self.scale.copy_(floored(squares / count - self.mean.square()).sqrt())


class LinearHead(Network):
    """Gradient descent starts from zero, with every class given the same total weight. `trunk` is trained too."""

    stages: tuple[str, ...] = ("moments",)
    serves = Standardiser.serves
    static = True
    head: nn.Linear
    class_weights: Tensor

    def __init__(self, features: int, classes: int, trunk: nn.Module | None = None) -> None:
        super().__init__()
        self.trunk = trunk or nn.Identity()
        self.standardiser = Standardiser(features)
        self.head = nn.Linear(features, classes)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)
        self.register_buffer("class_weights", torch.ones(classes))

    def embed(self, windows: Tensor) -> Tensor:
        return self.standardiser(self.trunk(windows.float()))

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        # A plain mean, so that no example's gradient depends on the rest of its batch.
        return functional.cross_entropy(scores, labels, self.class_weights, reduction="none").mean()

    def known_classes(self) -> Tensor:
        return self.class_weights > 0

    def measure(self, stage: str, windows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        # In parts, because a trunk's activations are far larger than its input.
        parts = (self.trunk(part.float()) for part in windows.split(32))
        sums, squares = torch.stack([torch.stack([part.sum(0), part.square().sum(0)]) for part in parts]).sum(0)
        return {"counts": self._members(labels).sum(0), "sums": sums, "squares": squares}

    def absorb(self, stage: str, totals: Mapping[str, Tensor]) -> None:
        counts = totals["counts"].clamp(min=0)
        total, known = counts.sum().clamp(min=1), seen(counts)
        if "sums" in totals:
            self.standardiser.fit(total, totals["sums"], totals["squares"])
        self.class_weights.copy_(torch.where(known, total / (known.sum() * counts), 0))

    def _members(self, labels: Tensor) -> Tensor:
        return functional.one_hot(labels, self.head.out_features).float()


def floored(variance: Tensor) -> Tensor:
    variance = variance.clamp(min=0)
    return variance + _VARIANCE_FLOOR * variance.mean() + 1e-12


def seen(counts: Tensor) -> Tensor:
    """Secure aggregation rounds its sums, so the count of an absent class may not be exactly zero."""
    return counts > 0.5
