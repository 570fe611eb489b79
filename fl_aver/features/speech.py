"""Finds the part of a recording in which somebody speaks, by its loudness."""

import numpy as np

from fl_aver.features.front_end import NoSignal

FRAME_SECONDS = 0.02
# Decibels below full scale. A recording that never gets louder than this is silent.
SILENCE = -70.0


def frame_levels(samples: np.ndarray, rate: int) -> np.ndarray:
    """The loudness of each whole frame, in decibels. A microphone's constant offset does not count."""
    size = round(rate * FRAME_SECONDS)
    frames = samples[: len(samples) // size * size].reshape(-1, size)
    return 10 * np.log10(frames.var(axis=1) + 1e-12)


def trim_to_speech(samples: np.ndarray, rate: int, *, below_peak: float = 35.0, margin: float = 0.1) -> np.ndarray:
    """From `margin` seconds before the first loud frame to as long after the last. Pauses between words stay."""
    levels = frame_levels(samples, rate)
    if not len(levels) or levels.max() < SILENCE:
        raise NoSignal("the sound is silent")
    loud = np.flatnonzero(levels > levels.max() - below_peak)
    start, end = loud[0] * FRAME_SECONDS - margin, (loud[-1] + 1) * FRAME_SECONDS + margin
    return samples[max(round(start * rate), 0) : round(end * rate)]
