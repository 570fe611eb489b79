"""AVER's video front end: whole frames through the frozen part of an ImageNet MobileNetV2."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from fl_aver.corpus.utterance import Modality
from fl_aver.features.front_end import SECONDS_PER_FRAME, FrontEnd, Recording
from fl_aver.features.pretrained import pretrained_digest
from fl_aver.settings import settings

if TYPE_CHECKING:
    from torch import nn

SIZE = (224, 224)
# Small batches keep the activations in the processor's cache.
FRAMES_PER_BATCH = 4


@settings
class MobileNetMaps(FrontEnd):
    modality: ClassVar[Modality] = "video"
    dtype: ClassVar[str] = "float16"
    gpu_batch: ClassVar[int] = 32

    weights: str
    trainable_blocks: int

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        frames = recording.frames(SECONDS_PER_FRAME, SIZE)
        while batch := list(islice(frames, FRAMES_PER_BATCH)):
            yield np.stack(batch)

    def encoder(self, pretrained: bool = True) -> nn.Module:
        from fl_aver.branches.mobilenet.encoder import FrozenTrunk, fold_normalisation, split_mobilenet

        layers = split_mobilenet(self.weights if pretrained else None, self.trainable_blocks)[0].eval()
        fold_normalisation(layers)
        return FrozenTrunk(layers)

    def weights_digest(self) -> str:
        return pretrained_digest(self.weights)
