"""What is read of a model, once its depth and widths are known."""

from typing import Literal, NamedTuple

import numpy as np

from fl_aver.branches.hub.blueprint import Blueprint

Reads = Literal["outputs", "units"]
Statistic = Literal["mean", "deviation", "trend"]


class Layout(NamedTuple):
    blueprint: Blueprint
    # The layers that are read, from 1, and the number of features that each gives.
    chosen: tuple[int, ...]
    widths: tuple[int, ...]
    # The last of the layers that are run. They are the network's, and the encoder stops below them.
    tuned: range
    reads: Reads
    pooling: tuple[Statistic, ...]

    @property
    def interleaving(self) -> np.ndarray:
        """An order of the features in which any run of them, and so each discriminant, draws on every layer."""
        return np.argsort(np.concatenate([np.arange(width) / width for width in self.widths]), kind="stable")
