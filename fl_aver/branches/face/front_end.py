"""Aligned faces through the early blocks of an ImageNet MobileNetV2, summarised over time."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np

from fl_aver.branches.mobilenet.front_end import MobileNetMaps
from fl_aver.code_version import code_version
from fl_aver.corpus.utterance import Modality
from fl_aver.features.face_finder import FaceFinder
from fl_aver.features.faces import Person
from fl_aver.features.front_end import FrontEnd, Recording, copy_streams
from fl_aver.settings import pluggable, settings

if TYPE_CHECKING:
    from torch import nn

SIDE = 128
LONGEST_FRAMES = 25
# Channels, rows, columns and statistics over time.
FEATURES = 64 * 8 * 6 * 4
# In grey levels.
_USUAL_MEAN, _USUAL_CONTRAST = 128.0, 50.0


@settings
class Faces(FrontEnd):
    """One person's aligned face, in windows, for any encoder."""

    modality: ClassVar[Modality] = "video"

    finder: Annotated[FaceFinder, pluggable(FaceFinder)]
    tracking: bool
    levelling: bool
    copies: int

    def person(self, recording: Recording) -> Person:
        from fl_aver.features.people import follow

        return follow(recording, self.finder, SIDE, self.tracking)

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """One batch of shape [1, frames, 128, 128, 3] per window. Frames without the person's face are left out."""
        return map(self._batch, self._windows(recording))

    def cut_copies(self, recording: Recording) -> Iterator[np.ndarray]:
        from fl_aver.branches.face.perturbation import perturbed

        for window in self._windows(recording):
            for random in copy_streams(window, self.copies):
                yield self._batch(perturbed(window, random))

    def _windows(self, recording: Recording) -> list[np.ndarray]:
        crops = self.person(recording).crops
        return np.array_split(crops, math.ceil(len(crops) / LONGEST_FRAMES))

    def _batch(self, crops: np.ndarray) -> np.ndarray:
        return (levelled(crops) if self.levelling else crops)[None]


@settings
class FaceSummary(Faces, MobileNetMaps):
    gpu_batch: ClassVar[int] = 4

    def encoder(self, pretrained: bool = True) -> nn.Module:
        from fl_aver.branches.face.encoder import split_face_encoder

        return split_face_encoder(self.weights if pretrained else None, self.trainable_blocks)[0]

    def weights_digest(self) -> str:
        return super().weights_digest() + code_version(type(self.finder))


def levelled(crops: np.ndarray) -> np.ndarray:
    """The same faces at one brightness and contrast, so that the light does not read as emotion."""
    # The middle of a crop is all face.
    middle = crops[:, SIDE // 4 : -SIDE // 8 : 2, SIDE // 4 : -SIDE // 4 : 2].astype(np.float32)
    levels = (np.arange(256) - middle.mean()) * _USUAL_CONTRAST / max(float(middle.std()), 1) + _USUAL_MEAN
    return np.rint(levels.clip(0, 255)).astype(np.uint8).take(crops)
