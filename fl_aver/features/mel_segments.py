"""MMER's speech front end: square log-mel segments that overlap by half."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fl_aver.corpus.utterance import Modality
from fl_aver.features.front_end import FrontEnd, Recording
from fl_aver.features.mel import log_mel
from fl_aver.features.speech import trim_to_speech
from fl_aver.settings import settings

RATE = 16_000
BANDS = 64
FRAMES = 64
STRIDE = 32


@settings
class MelSegments(FrontEnd):
    modality: ClassVar[Modality] = "audio"
    dtype: ClassVar[str] = "float16"

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """The last segment ends where the speech ends. Speech that is shorter than one segment is repeated."""
        levels = log_mel(trim_to_speech(recording.sound(RATE), RATE), RATE, fft=1024, hop=256, bands=BANDS)
        levels = np.pad(levels, ((0, 0), (0, max(FRAMES - levels.shape[1], 0))), mode="wrap")
        last = levels.shape[1] - FRAMES
        yield np.stack([levels[:, start : start + FRAMES] for start in (*range(0, last, STRIDE), last)])
