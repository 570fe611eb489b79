"""AVER's audio front end: one-second segments, each an 8-bit picture of its spectrogram."""

from collections.abc import Iterator
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fl_aver.corpus.utterance import Modality
from fl_aver.features.front_end import FrontEnd, Recording
from fl_aver.settings import settings

RATE = 22_050
SEGMENT, SEGMENT_HOP, SHORTEST_TAIL = RATE, RATE // 2, RATE * 7 // 10
WINDOW, HOP = 256, 128
BINS, FRAMES = 128, 170
# White is a segment's loudest point, but at least this far below a full-scale sine, so that silence stays dark.
FAINTEST_WHITE_DB = -90.0
RANGE_DB = 80.0


def segments(samples: np.ndarray) -> np.ndarray:
    """A last segment is dropped if it is short and not the only one, and is otherwise filled up from its own end."""
    starts = range(0, max(len(samples) - SHORTEST_TAIL, 0) + 1, SEGMENT_HOP)
    return np.stack([_filled(samples[start : start + SEGMENT]) for start in starts])


def _filled(segment: np.ndarray) -> np.ndarray:
    missing = SEGMENT - len(segment)
    return np.concatenate([segment, np.resize(segment[-missing:], missing)])


def pictures(segments: np.ndarray) -> np.ndarray:
    hann = np.hanning(WINDOW + 1)[:-1].astype(np.float32)
    frames = sliding_window_view(segments, WINDOW, axis=1)[:, ::HOP][:, :FRAMES]
    magnitudes = np.abs(np.fft.rfft(frames * hann)[..., :BINS]) * (2 / hann.sum())
    decibels = 20 * np.log10(magnitudes + 1e-10)
    white = np.maximum(decibels.max(axis=(1, 2), keepdims=True), FAINTEST_WHITE_DB)
    levels = 1 + (decibels - white) / RANGE_DB
    return np.rint(255 * levels.clip(0, 1)).astype(np.uint8).transpose(0, 2, 1)


@settings
class Spectrograms(FrontEnd):
    modality: ClassVar[Modality] = "audio"
    dtype: ClassVar[str] = "uint8"

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        yield pictures(segments(recording.sound(RATE)))
