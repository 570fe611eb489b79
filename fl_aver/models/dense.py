"""Dense layers on standardised vectors: the fusion networks, and the head of a sentence encoder."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from fl_aver.models.linear_head import Standardiser, seen
from fl_aver.models.network import Network

# In deviations. A feature that was nearly constant in training must not drown the others when it does vary.
_FURTHEST = 5.0


class DenseNetwork(Network):
    """Reads [N, parts, width]. A part that is missing is NaN, and counts as the training data's mean.

    Training hides each part with the chance `part_dropout`, but never all, so that the network can do without any.
    A class's weight is the inverse of its frequency to the power `balance`.
    """

    stages: tuple[str, ...] = ("moments",)
    serves = Standardiser.serves
    class_weights: Tensor

    def __init__(
        self, shape: tuple[int, int], hidden: int, classes: int, *, part_dropout: float = 0.0, balance: float = 0.0
    ) -> None:
        super().__init__()
        self.shape, self.part_dropout, self.balance = shape, part_dropout, balance
        self.standardiser = Standardiser(shape[0] * shape[1])
        self.layers = nn.Sequential(nn.Dropout(0.3), nn.Linear(shape[0] * shape[1], hidden), nn.ReLU(), nn.Dropout(0.5))
        self.head = nn.Linear(hidden, classes)
        self.register_buffer("class_weights", torch.ones(classes))

    def embed(self, windows: Tensor) -> Tensor:
        parts = self.standardiser(windows.float().flatten(1)).unflatten(1, self.shape)
        missing = parts.isnan()
        if self.training and self.part_dropout:
            luck = torch.rand(len(parts), self.shape[0], 1, device=parts.device).masked_fill(missing[..., :1], -1)
            missing = missing | ((luck < self.part_dropout) & (luck < luck.amax(dim=1, keepdim=True)))
        return self.layers(parts.masked_fill(missing, 0).clamp(-_FURTHEST, _FURTHEST).flatten(1))

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(scores, labels, self.class_weights, reduction="none").mean()

    def known_classes(self) -> Tensor:
        return self.class_weights > 0

    def measure(self, stage: str, windows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        parts = windows.float().reshape(-1, *self.shape)
        return {
            "counts": functional.one_hot(labels, len(self.class_weights)).sum(0).float(),
            "present": (~parts[..., 0].isnan()).sum(0).float(),
            "sums": parts.nansum(0).flatten(),
            "squares": parts.square().nansum(0).flatten(),
        }

    def absorb(self, stage: str, totals: Mapping[str, Tensor]) -> None:
        present = totals["present"].clamp(min=1).repeat_interleave(self.shape[1])
        if "sums" in totals:
            self.standardiser.fit(present, totals["sums"], totals["squares"])
        counts = totals["counts"].clamp(min=1)
        weights = counts**-self.balance
        self.class_weights.copy_(seen(totals["counts"]) * weights * counts.sum() / (weights * counts).sum())
