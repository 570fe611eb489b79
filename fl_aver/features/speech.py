"""Trims a recording to the part in which somebody speaks, and brings it to one loudness."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fl_aver.features.front_end import NoSignal

# A start and an end, in seconds.
Stretch = tuple[float, float]

FRAME_SECONDS = 0.02
# In seconds. A voice detector is late for a soft start, and leaves out the breath or sob that belongs to the words.
REACH = 0.3
# All in decibels. A recording that stays below SILENCE is silent, and so is one below QUIET that is also steady.
MUTED = -100.0
SILENCE = -70.0
QUIET = -35.0
STEADY = 6.0
USUAL_PEAK = -20.0


class _Trim(NamedTuple):
    """A frame is loud if it is within `below_peak` decibels of the loudest and `above_noise` over the background."""

    below_peak: float
    above_noise: float
    # However noisy the room is, a frame that is this near to the loudest is loud.
    near_peak: float
    # In seconds.
    margin: float


_LOOSE = _Trim(below_peak=35, above_noise=STEADY, near_peak=17.5, margin=0.1)
# Noise, other voices and a room's echo barely move these edges.
_TIGHT = _Trim(below_peak=20, above_noise=12, near_peak=12, margin=0.14)


def frame_levels(samples: np.ndarray, rate: int) -> np.ndarray:
    """The loudness of each whole frame, in decibels. A microphone's constant offset does not count."""
    size = round(rate * FRAME_SECONDS)
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    return 10 * np.log10(frames.var(axis=1) + 1e-12)


def trim_to_speech(samples: np.ndarray, rate: int, voiced: Sequence[Stretch] = ()) -> np.ndarray:
    """From just before the first loud frame to just after the last. Pauses between words stay.

    If a detector has found `voiced` stretches, only the frames near them count, and the trim is tighter.
    """
    trim = _TIGHT if voiced else _LOOSE
    levels = frame_levels(samples, rate)
    times = np.arange(len(levels)) * FRAME_SECONDS
    near = np.full(len(levels), not voiced)
    for start, end in voiced:
        near |= (start - REACH <= times) & (times < end + REACH)
    if (peak := levels.max(initial=MUTED, where=near)) < SILENCE:
        raise NoSignal("silence")
    # A muted stretch, as at the start of a recording, is not the room's noise.
    background = np.percentile(levels[levels > MUTED], 10)
    if peak < QUIET and peak - background < STEADY:
        raise NoSignal("only background noise")
    above_noise = min(background + trim.above_noise, peak - trim.near_peak)
    loud = np.flatnonzero(near & (levels > max(peak - trim.below_peak, above_noise)))
    start, end = loud[0] * FRAME_SECONDS - trim.margin, (loud[-1] + 1) * FRAME_SECONDS + trim.margin
    return samples[max(round(start * rate), 0) : round(end * rate)]


def levelled(samples: np.ndarray, rate: int) -> np.ndarray:
    """The same sound at one peak loudness, so that a microphone's gain and distance do not read as emotion."""
    gain = 10 ** ((USUAL_PEAK - float(frame_levels(samples, rate).max())) / 20)
    return (samples - samples.mean()) * gain
