"""Mixing, resampling and the choice of frames, which files and live sources share."""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from fl_aver.features.front_end import BrokenMedia, NoSignal

# Recorders dither their silence by one 16-bit step each way.
SILENT_SWING = 2.5 / 32768
# A channel 20 dB below the loudest is an unused input.
UNUSED_POWER = 0.01
# Matroska and FLV round their timestamps to milliseconds.
CLOCK_TOLERANCE = 1e-3


class Decoded(NamedTuple):
    frame: av.VideoFrame
    # A pixel's width over its height. Those of DV, DVD and many camcorders are not square.
    pixel_shape: float = 1.0


Picture = Decoded | av.VideoFrame | np.ndarray


def mono(channels: np.ndarray) -> np.ndarray:
    """Averages the rows that carry sound, after turning over any that would cancel the first of them."""
    # Some programs write floats on the scale of 32-bit integers. Anything far beyond that overflows when it is squared.
    if not -1e10 < channels.min(initial=0) <= channels.max(initial=0) < 1e10:
        raise BrokenMedia("its sound holds samples that are not finite numbers or are far too large; export it again")
    if len(channels) == 1 or not channels.size:
        return channels[0]
    centred = channels - channels.mean(axis=1, keepdims=True)
    # einsum, because BLAS would start threads and its sums depend on their number.
    power = np.einsum("ij,ij->i", centred, centred, dtype=np.float64)
    used = np.flatnonzero(power >= UNUSED_POWER * power.max())
    agreement = np.einsum("ij,j->i", centred, centred[used[0]], dtype=np.float64)
    opposed = agreement < -0.5 * np.sqrt(power * power[used[0]])
    return reduce(np.add, (-channels[row] if opposed[row] else channels[row] for row in used)) / len(used)


def resampled(samples: np.ndarray, source: int, target: int) -> np.ndarray:
    if source == target or not samples.size:
        return samples
    # FFmpeg returns nothing for a sound shorter than its filter, so it gets silence to run on into.
    padded = np.pad(samples, (0, source // 50))
    frame = av.AudioFrame.from_ndarray(padded[None], format="flt", layout="mono")
    frame.sample_rate = source
    resampler = av.AudioResampler(format="flt", layout="mono", rate=target)
    parts = [part.to_ndarray()[0] for part in (*resampler.resample(frame), *resampler.resample(None))]
    return np.concatenate(parts)[: math.ceil(len(samples) * target / source)]


def audible(samples: np.ndarray) -> np.ndarray:
    if not samples.size:
        raise NoSignal("no sound")
    if np.ptp(samples) <= SILENT_SWING:
        raise NoSignal("silence")
    return samples


def slot_of(elapsed: float, every: float) -> int:
    return math.floor((elapsed + CLOCK_TOLERANCE) / every)


def spaced[T](timed: Iterable[tuple[float, T]], every: float) -> Iterator[tuple[float, T]]:
    """The first item at or after each multiple of `every` seconds from the first item. None comes twice."""
    origin, last = None, -1
    for time, item in timed:
        origin = time if origin is None else origin
        slot = slot_of(time - origin, every)
        if slot > last:
            last = slot
            yield time, item


def upright_rgb(picture: Picture, size: tuple[int, int] | None, converter: VideoReformatter) -> np.ndarray:
    """The picture as a player shows it, resized to (width, height) if that is given."""
    if isinstance(picture, np.ndarray):
        picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), format="rgb24")
    frame, pixel_shape = picture if isinstance(picture, Decoded) else Decoded(picture)
    sideways, row_step, column_step = _orientation(frame)
    width, height = (size[::-1] if sideways else size) if size else (round(frame.width * pixel_shape), frame.height)
    try:
        rgb = converter.reformat(frame, width, height, "rgb24", threads=1).to_ndarray()
    except (av.FFmpegError, OSError) as error:
        raise BrokenMedia("its colours cannot be converted to RGB; export it as an ordinary MP4") from error
    return np.ascontiguousarray((rgb.swapaxes(0, 1) if sideways else rgb)[::row_step, ::column_step])


def _orientation(frame: av.VideoFrame) -> tuple[bool, int, int]:
    """Whether to swap the axes, and then the direction of the rows and of the columns."""
    # `frame.side_data` makes a reference cycle, which keeps every frame in memory until the next collection.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
    if matrix is None:
        return False, 1, 1
    # A stored point (x, y) is shown at (a x + c y, b x + d y).
    a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
    sideways = abs(b) > abs(a)
    down, across = (b, c) if sideways else (d, a)
    return sideways, -1 if down < 0 else 1, -1 if across < 0 else 1
