"""Damage to test takes. It shares no code with the perturbed copies that the recipe trains on."""

import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import av
import cv2
import numpy as np
from scipy import signal
from torch import nn

from fl_aver.code_version import code_version
from fl_aver.features.front_end import Arithmetic, FrontEnd, Recording
from fl_aver.features.remembering import Remembering
from fl_aver.features.signals import resampled
from fl_aver.hashing import random_stream
from fl_aver.settings import pluggable, settings

Random = np.random.Generator


def _pink_noise(sound: np.ndarray, rate: int, random: Random) -> np.ndarray:
    white = np.fft.rfft(random.normal(size=1 << len(sound).bit_length()))
    noise = np.fft.irfft(white / np.sqrt(np.arange(1, len(white) + 1)))[: len(sound)]
    return sound + noise / noise.std() * sound.std() * 10 ** (-15 / 20)


def _reverberation(sound: np.ndarray, rate: int, random: Random, direct: float = 1) -> np.ndarray:
    response = random.normal(size=rate // 2) * np.logspace(0, -3, rate // 2)
    return direct * sound + signal.fftconvolve(sound, response / np.linalg.norm(response))[: len(sound)]


def _telephone(sound: np.ndarray, rate: int, random: Random) -> np.ndarray:
    return signal.sosfilt(signal.butter(6, (300, 3400), "bandpass", fs=rate, output="sos"), sound)


def _echo(sound: np.ndarray, rate: int, random: Random) -> np.ndarray:
    return sound + 0.4 * np.pad(sound, (rate // 5, 0))[: len(sound)]


def _opus(sound: np.ndarray, rate: int, random: Random) -> np.ndarray:
    file = io.BytesIO()
    with av.open(file, "w", "ogg") as container:
        stream = container.add_stream("libopus", rate, {"b": "8000", "compression_level": "3"}, layout="mono")
        frame = av.AudioFrame.from_ndarray(sound[None], format="flt", layout="mono")
        frame.sample_rate = rate
        container.mux([*stream.encode(frame), *stream.encode(None)])
    with av.open(io.BytesIO(file.getvalue())) as container:
        frames = list(container.decode(audio=0))
    return resampled(np.concatenate([frame.to_ndarray()[0] for frame in frames]), frames[0].sample_rate, rate)


def _dim(pictures: list[np.ndarray], random: Random) -> list[np.ndarray]:
    noisy = (picture / np.float32(4) + 3 * random.standard_normal(picture.shape, np.float32) for picture in pictures)
    return [np.rint(picture.clip(0, 255)).astype(np.uint8) for picture in noisy]


def _blur(pictures: list[np.ndarray], random: Random) -> list[np.ndarray]:
    return [cv2.GaussianBlur(picture, (0, 0), len(picture) / 56) for picture in pictures]


def _small(pictures: list[np.ndarray], random: Random) -> list[np.ndarray]:
    shape = round(40 * pictures[0].shape[1] / len(pictures[0])), 40
    shrunk = (cv2.resize(picture, shape, interpolation=cv2.INTER_AREA) for picture in pictures)
    return [np.pad(picture, ((40, 40), (60, 60), (0, 0)), mode="edge") for picture in shrunk]


def _h264(pictures: list[np.ndarray], random: Random) -> list[np.ndarray]:
    file = io.BytesIO()
    with av.open(file, "w", "h264") as container:
        stream = container.add_stream("libx264", 3, {"qp": "42", "preset": "superfast", "threads": "1"})
        stream.cctx.height, stream.cctx.width = (side // 2 * 2 for side in pictures[0].shape[:2])
        for frame in [*(av.VideoFrame.from_ndarray(picture, format="rgb24") for picture in pictures), None]:
            container.mux(stream.encode(frame))
    with av.open(io.BytesIO(file.getvalue()), "r", "h264") as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


SOUND: dict[str, Callable[[np.ndarray, int, Random], np.ndarray]] = {
    "Pink noise at 15 dB": _pink_noise,
    "Reverberation of 0.5 s, as loud as the direct sound": _reverberation,
    "That reverberation, with no direct sound": partial(_reverberation, direct=0),
    "300 to 3,400 Hz": _telephone,
    "An echo after 0.2 s": _echo,
    "Opus at 8 kbit/s": _opus,
}
PICTURE: dict[str, Callable[[list[np.ndarray], Random], list[np.ndarray]]] = {
    "A quarter of the light, with noise": _dim,
    "Blur of 1/56 of the height": _blur,
    "Shrunk to 40 pixels, with room around it": _small,
    "H.264 at quantiser 42": _h264,
}


@dataclass(frozen=True)
class _DamagedRecording:
    recording: Recording
    damage: str

    def sound(self, rate: int) -> np.ndarray:
        clean = self.recording.sound(rate)
        return SOUND[self.damage](clean, rate, random_stream(self.damage, float(clean.std()))).astype(np.float32)

    def frames(self, every: float, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        clean = list(self.recording.frames(every, size))
        return iter(PICTURE[self.damage](clean, random_stream(self.damage, int(clean[0].sum()))))

    def text(self) -> str:
        return self.recording.text()


@settings
class Damaged(FrontEnd):
    """A front end that is given damaged recordings, so its voice detector or face finder meets the damage too."""

    usual: Annotated[FrontEnd, pluggable(FrontEnd)]
    damage: str

    @property
    def modality(self) -> str:
        return self.usual.modality

    @property
    def arithmetic(self) -> Arithmetic:
        return self.usual.arithmetic

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        return self.usual.cut(Remembering(_DamagedRecording(recording, self.damage)))

    def encoder(self, pretrained: bool = True) -> nn.Module | None:
        return self.usual.encoder(pretrained)

    @property
    def dtype(self) -> str:
        return self.usual.dtype

    def weights_digest(self) -> str:
        return f"{self.usual.weights_digest()} {code_version(type(self.usual))}"
