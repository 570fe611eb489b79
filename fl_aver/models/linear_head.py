"""A linear classifier on standardised features, found in closed form from summed statistics or by gradient descent."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fl_aver.models.network import Network

# As a share of the mean variance, so that a feature which barely varies is not blown up.
_VARIANCE_FLOOR = 1e-4
_UNSEEN_CLASS_SCORE = -50.0


class Standardiser(nn.Module):
    normalises = True
    mean: Tensor
    scale: Tensor

    def __init__(self, features: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def fit(self, count: Tensor, sums: Tensor, squares: Tensor) -> None:
        self.mean.copy_(sums / count)
        variance = (squares / count - self.mean.square()).clamp(min=0)
        self.scale.copy_((variance + _VARIANCE_FLOOR * variance.mean() + 1e-12).sqrt())


class LinearHead(Network):
    """Gradient descent starts from zero, with every class given the same total weight. `trunk` is trained too."""

    stages: tuple[str, ...] = ("moments",)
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

    def measure(self, stage: str, windows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        # In parts, because a trunk's activations are far larger than its input.
        features = torch.cat([self.trunk(part.float()) for part in windows.split(32)])
        return {"counts": self._members(labels).sum(0), "sums": features.sum(0), "squares": features.square().sum(0)}

    def absorb(self, stage: str, totals: Mapping[str, Tensor]) -> None:
        counts = totals["counts"].clamp(min=0)
        total, seen = counts.sum().clamp(min=1), _seen(counts)
        self.standardiser.fit(total, totals["sums"], totals["squares"])
        self.class_weights.copy_(torch.where(seen, total / (seen.sum() * counts), 1))

    def _members(self, labels: Tensor) -> Tensor:
        return functional.one_hot(labels, self.head.out_features).float()


@dataclass(frozen=True)
class Discriminant:
    """Each run of `group` features has a discriminant of its own, and their scores are averaged.

    That is about as accurate as one discriminant over all features, and the statistics grow with the number of
    features, not with its square.
    """

    group: int
    # Added to the scatter's diagonal for each feature of a group. It therefore fades as the examples grow in number.
    shrinkage: float
    temperature: float


class DiscriminantHead(LinearHead):
    """Linear discriminant analysis with equal priors. The sums decide it, whoever holds which example."""

    stages = ("moments", "scatter")

    def __init__(self, features: int, classes: int, discriminant: Discriminant) -> None:
        super().__init__(features, classes)
        self.discriminant = discriminant
        self.groups = -(-features // discriminant.group)
        self.width = -(-features // self.groups)

    def measure(self, stage: str, windows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        if stage == "moments":
            return super().measure(stage, windows, labels)
        features, members = self.embed(windows), self._members(labels)
        grouped = self._grouped(features)
        products = (grouped.mT @ grouped).flatten(1).index_select(1, self._triangle())
        return {"counts": members.sum(0), "class_sums": members.T @ features, "products": products}

    def absorb(self, stage: str, totals: Mapping[str, Tensor]) -> None:
        if stage == "moments":
            return super().absorb(stage, totals)
        counts, products = totals["counts"].clamp(min=0), totals["products"]
        means = self._grouped(totals["class_sums"] / counts.clamp(min=1)[:, None])
        scatter = products.new_zeros(self.groups, self.width**2).index_copy_(1, self._triangle(), products)
        # The factorisation reads the lower triangle alone.
        scatter = scatter.view(-1, self.width, self.width).baddbmm_(means.mT * counts, means, alpha=-1)
        scatter.diagonal(dim1=1, dim2=2).add_(self.discriminant.shrinkage * self.width)
        weights = torch.cholesky_solve(means.mT, torch.linalg.cholesky(scatter)).mT
        weights *= counts.sum() / (self.groups * self.discriminant.temperature)
        self.head.weight.copy_(weights.transpose(0, 1).flatten(1)[:, : self.head.in_features])
        self.head.bias.copy_(torch.where(_seen(counts), -(weights * means).sum((0, 2)) / 2, _UNSEEN_CLASS_SCORE))

    def _grouped(self, rows: Tensor) -> Tensor:
        """[rows, features] as [groups, rows, width]. Zeros fill up the last group."""
        filled = functional.pad(rows, (0, self.groups * self.width - rows.shape[1]))
        return filled.view(len(rows), self.groups, self.width).transpose(0, 1)

    def _triangle(self) -> Tensor:
        rows, columns = torch.tril_indices(self.width, self.width, device=self.class_weights.device)
        return rows * self.width + columns


def _seen(counts: Tensor) -> Tensor:
    """Secure aggregation rounds its sums, so the count of an absent class may not be exactly zero."""
    return counts > 0.5
