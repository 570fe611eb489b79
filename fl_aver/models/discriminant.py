"""Linear discriminant analysis with equal priors, solved in closed form from summed statistics."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fl_aver.models.linear_head import LinearHead, seen

# Keeps a class without examples from being chosen. Decisions then leave it out altogether.
UNSEEN_CLASS_SCORE = -50.0
_BLOCK = 128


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
    # Input whose `distance` is beyond this gets flatter scores.
    familiar: float | None = None


class ClassModel(NamedTuple):
    counts: Tensor
    means: Tensor
    # Of the examples about their class's mean: [groups, width, width]. Only the lower triangle counts.
    scatter: Tensor


class DiscriminantHead(LinearHead):
    """The sums decide it, whoever holds which example."""

    stages = ("moments", "scatter")
    serves: ClassVar[Mapping[str, str]] = {**LinearHead.serves, "class_sums": "head", "products": "head"}

    def __init__(self, features: int, classes: int, discriminant: Discriminant) -> None:
        super().__init__(features, classes)
        self.discriminant = discriminant
        self.groups = -(-features // discriminant.group)
        self.width = -(-features // self.groups)
        self.ridge = discriminant.shrinkage * self.width

    def forward(self, windows: Tensor) -> Tensor:
        features = self.embed(windows)
        if (familiar := self.discriminant.familiar) is None:
            return self.head(features)
        return self.head(features) / (distance(features) / familiar).clamp(min=1)

    def measure(self, stage: str, windows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        if stage == "moments":
            return super().measure(stage, windows, labels)
        features, members = self.embed(windows), self._members(labels)
        products = _lower_products(self.grouped(features)).flatten(1).index_select(1, self._triangle())
        return {"counts": members.sum(0), "class_sums": members.T @ features, "products": products}

    def absorb(self, stage: str, totals: Mapping[str, Tensor]) -> None:
        if stage == "moments":
            return super().absorb(stage, totals)
        if "products" not in totals:
            return
        model = self.class_model(totals)
        weight, bias = self.solve(model)
        self.head.weight.copy_(weight)
        self.head.bias.copy_(torch.where(seen(model.counts), bias, UNSEEN_CLASS_SCORE))
        self.class_weights.masked_fill_(~seen(model.counts), 0)

    def class_model(self, totals: Mapping[str, Tensor]) -> ClassModel:
        counts, products = totals["counts"].clamp(min=0), totals["products"]
        means = totals["class_sums"] / counts.clamp(min=1)[:, None]
        scatter = products.new_zeros(self.groups, self.width**2).index_copy_(1, self._triangle(), products)
        grouped = self.grouped(means)
        scatter = scatter.view(-1, self.width, self.width).baddbmm_(grouped.mT * counts, grouped, alpha=-1)
        return ClassModel(counts, means, scatter)

    def solve(self, model: ClassModel, variance: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The weight and the bias. With `variance`, they are those of features that are standardised by that."""
        means = self.grouped(model.means)
        factor = self.factor(model, None if variance is None else self.ridge * variance)
        weights = torch.cholesky_solve(means.mT, factor).mT * self.gain(model.counts)
        return self.ungrouped(weights), -(weights * means).sum((0, 2)) / 2

    def factor(self, model: ClassModel, ridge: Tensor | None = None) -> Tensor:
        """The Cholesky factor of the scatter, with the usual ridge on its diagonal or with one for each feature."""
        scatter = model.scatter.clone()
        scatter.diagonal(dim1=1, dim2=2).add_(self.ridge if ridge is None else self.grouped(ridge[None], 1)[:, 0])
        return torch.linalg.cholesky(scatter)

    def gain(self, counts: Tensor) -> Tensor:
        """Turns the inverse of the scatter into that of the covariance, averages the groups and tempers them."""
        return counts.sum() / (self.groups * self.discriminant.temperature)

    def grouped(self, rows: Tensor, filling: float = 0) -> Tensor:
        """[rows, features] as [groups, rows, width]. `filling` fills up the last group."""
        if lacking := self.groups * self.width - rows.shape[1]:
            rows = functional.pad(rows, (0, lacking), value=filling)
        return rows.reshape(len(rows), self.groups, self.width).transpose(0, 1)

    def ungrouped(self, groups: Tensor) -> Tensor:
        return groups.transpose(0, 1).flatten(1)[:, : self.head.in_features]

    def _triangle(self) -> Tensor:
        rows, columns = torch.tril_indices(self.width, self.width, device=self.class_weights.device)
        return rows * self.width + columns


def _lower_products(groups: Tensor) -> Tensor:
    """`groups.mT @ groups`, less most of the upper triangle, which holds nothing of use."""
    count, _, width = groups.shape
    products = groups.new_empty(count, width, width)
    for start in range(0, width, _BLOCK):
        end = start + _BLOCK
        products[:, start:end, :end] = groups[..., start:end].mT @ groups[..., :end]
    return products


def distance(standardised: Tensor) -> Tensor:
    """Each row's mean square. Over the training data, that is 1 on average."""
    return standardised.square().mean(dim=1, keepdim=True)
