"""The recordings that front ends read: a take in files, samples in memory, and the stretches of a long file."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import av
import numpy as np

from fl_aver.corpus.utterance import Utterance
from fl_aver.features.container import TAKE, opened
from fl_aver.features.decoding import joined, sound_chunks, timed_frames
from fl_aver.features.front_end import NoSignal
from fl_aver.features.signals import audible, mono, resampled, spaced, upright_rgb

Picture = av.VideoFrame | np.ndarray


@dataclass(frozen=True)
class FileRecording:
    """A take that is used whole. One file may be given as both `audio` and `video`, whatever tracks it has."""

    audio: Path | None = None
    # One clip, or several still pictures in time order.
    video: tuple[Path, ...] = ()
    transcript: str | None = None

    @classmethod
    def of(cls, utterance: Utterance) -> Self:
        return cls(utterance.audio, utterance.video, utterance.text)

    def sound(self, rate: int) -> np.ndarray:
        if self.audio is None:
            raise NoSignal("no sound")
        with opened(self.audio, TAKE) as media:
            samples, source = joined(sound_chunks(media))
        return resampled(audible(samples), source, rate)

    def frames(self, every: float, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        return _shown(self._pictures(every), size)

    def text(self) -> str:
        return _spoken(self.transcript)

    def _pictures(self, every: float) -> Iterator[tuple[float, Picture]]:
        for path in self.video:
            with opened(path, TAKE) as media:
                yield from spaced(timed_frames(media), every)


@dataclass(frozen=True, eq=False)
class BufferedRecording:
    """Sound and pictures in memory."""

    # Floats from -1 to 1: mono, or one row per channel.
    samples: np.ndarray | None = None
    rate: int = 16_000
    # Seconds from any origin, in order, each with an RGB uint8 array or a decoded frame.
    pictures: Sequence[tuple[float, Picture]] = ()
    transcript: str | None = None

    def sound(self, rate: int) -> np.ndarray:
        if self.samples is None:
            raise NoSignal("no sound")
        return resampled(audible(mono(np.array(self.samples, np.float32, ndmin=2))), self.rate, rate)

    def frames(self, every: float, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        return _shown(spaced(self.pictures, every), size)

    def text(self) -> str:
        return _spoken(self.transcript)


def _shown(pictures: Iterator[tuple[float, Picture]], size: tuple[int, int] | None) -> Iterator[np.ndarray]:
    picture = None
    for _, picture in pictures:
        yield upright_rgb(picture, size)
    if picture is None:
        raise NoSignal("no picture")


def _spoken(transcript: str | None) -> str:
    if not transcript or transcript.isspace():
        raise NoSignal("no text")
    return transcript
