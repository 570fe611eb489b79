"""A linear head on small features, as `experiment=best` has on large ones."""

import numpy as np

from fl_aver.branches.linear import LinearBranch
from fl_aver.features.spectrogram import Spectrograms
from fl_aver.settings import settings

LINEAR = "audio._target_=tests.federation.protection.linear.Linear"


@settings
class Bands(Spectrograms):
    dtype = "float32"

    def cut(self, recording):
        for windows in super().cut(recording):
            yield windows.mean(axis=2, dtype=np.float32)[:, :32]


@settings
class Linear(LinearBranch):
    def front_end(self):
        return Bands()

    def network(self, classes, pretrained=True):
        return self.linear_head(32, classes)
