"""A branch so small that a simulator's own overhead is most of the work."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor, nn

from fl_aver.branches.branch import Branch
from fl_aver.features.front_end import Recording
from fl_aver.features.spectrogram import BINS, Spectrograms
from fl_aver.models.network import Network
from fl_aver.settings import settings


@settings
class MeanSpectra(Spectrograms):
    dtype = "float32"

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        return (pictures.mean(axis=2) / 64 - 1 for pictures in super().cut(recording))


class SmallNetwork(Network):
    static = True

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.hidden, self.head = nn.Linear(BINS, 64), nn.Linear(64, classes)
        for layer in (self.hidden, self.head):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def embed(self, windows: Tensor) -> Tensor:
        return self.hidden(windows).relu()


@settings
class Small(Branch):
    def front_end(self) -> MeanSpectra:
        return MeanSpectra()

    def network(self, classes: int, pretrained: bool = True) -> Network:
        return SmallNetwork(classes)
