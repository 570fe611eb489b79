"""Small branches for tests, supplied through `_target_` as a user's own would be."""

import numpy as np
from torch import nn

from fl_aver.branches.branch import Branch, VideoBranch
from fl_aver.features.front_end import FrontEnd
from fl_aver.features.spectrogram import Spectrograms
from fl_aver.models.network import Network
from fl_aver.settings import settings


class TinyNetwork(Network):
    """It has BatchNorm and dropout, which is where federated code tends to go wrong."""

    def __init__(self, inputs, classes):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(inputs, 12, 1), nn.BatchNorm1d(12), nn.ReLU(), nn.Dropout(0.1))
        self.head = nn.Linear(12, classes)

    def embed(self, windows):
        return self.body(windows[..., ::10].float() / 64 - 2).mean(dim=2)


@settings
class TinyAudio(Branch):
    def front_end(self):
        return Spectrograms()

    def network(self, classes, pretrained=True):
        return TinyNetwork(128, classes)


@settings
class Thumbnails(FrontEnd):
    modality = "video"
    dtype = "uint8"

    def cut(self, recording):
        yield np.stack([picture[..., 0] for picture in recording.frames(0.32, (40, 16))])


@settings
class TinyVideo(VideoBranch):
    weights: str = ""

    def front_end(self):
        return Thumbnails()

    def network(self, classes, pretrained=True):
        return TinyNetwork(16, classes)


WITH_VIDEO = ("video=mobilenet", "video._target_=tests.tiny.TinyVideo", "video.lr=0.01")
