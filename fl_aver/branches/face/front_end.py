"""Aligned faces through the early blocks of an ImageNet MobileNetV2, summarised over time."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from fl_aver.branches.mobilenet.front_end import MobileNetMaps
from fl_aver.features.front_end import SECONDS_PER_FRAME, Recording
from fl_aver.settings import settings

if TYPE_CHECKING:
    from torch import nn

SIDE = 128
LONGEST_FRAMES = 25
# Channels, rows, columns and statistics over time.
FEATURES = 64 * 8 * 6 * 4


@settings
class FaceSummary(MobileNetMaps):
    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """One batch of shape [1, frames, 128, 128, 3] per window. Frames without a face are left out."""
        from fl_aver.features.face_finder import face_crops

        crops = np.stack(list(face_crops(recording.frames(SECONDS_PER_FRAME), SIDE)))
        for window in np.array_split(crops, math.ceil(len(crops) / LONGEST_FRAMES)):
            yield window[None]

    def encoder(self, pretrained: bool = True) -> "nn.Module":
        from fl_aver.branches.face.encoder import split_face_encoder

        return split_face_encoder(self.weights if pretrained else None, self.trainable_blocks)[0]
