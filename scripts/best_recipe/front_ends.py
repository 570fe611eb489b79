"""The front ends of `experiment=best`, each without one ingredient."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor, nn

from fl_aver.branches.face.front_end import SIDE, FaceSummary
from fl_aver.branches.whisper.front_end import WhisperSummary, whisper_input
from fl_aver.features.faces import Person
from fl_aver.features.front_end import SECONDS_PER_FRAME, Recording
from fl_aver.settings import settings


@settings
class AsRecorded(WhisperSummary):
    def _batches(self, samples: np.ndarray, recording: Recording) -> Iterator[np.ndarray]:
        yield whisper_input(samples)[None]


@settings
class WholePicture(FaceSummary):
    def person(self, recording: Recording) -> Person:
        return Person(np.stack(list(recording.frames(SECONDS_PER_FRAME, (SIDE, SIDE)))), (0, 0, 1, 1), 1)


class _OneView(nn.Sequential):
    def forward(self, crops: Tensor) -> Tensor:
        return super().forward(crops.unsqueeze(2))


@settings
class NoMirror(FaceSummary):
    def encoder(self, pretrained: bool = True) -> nn.Module:
        views, over_time = super().encoder(pretrained)
        return _OneView(views.each, over_time)
