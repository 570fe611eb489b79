"""Signatures of what a take sounds and looks like. They survive conversion, and differ between two performances."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np

from fl_aver.corpus.utterance import Modality
from fl_aver.features.front_end import SECONDS_PER_FRAME, NoSignal, Recording

# Stored signatures are of this version. Raise it whenever one changes.
VERSION = 3
LENGTH = 1024

_RATE = 8000
# 512 bands of 4 Hz from 200 Hz, which a telephone and every codec keep.
_BANDS, _FIRST_BAND, _BANDS_IN_ALL = 512, 50, 1000
_STEP = 80
_SIDE, _FRAMES = 32, 8


@dataclass(frozen=True)
class Likeness:
    name: str
    modality: Modality
    # LENGTH numbers with a spread of about 1. It raises NoSignal where there is nothing to go by.
    signature: Callable[[Recording], np.ndarray]
    same: Callable[[np.ndarray, np.ndarray], bool]


def _sound(recording: Recording) -> np.ndarray:
    """The fine grain of the spectrum of each half of the sound.

    A spectrum does not change when the sound is shifted, and its grain is as accidental as the waveform itself.
    """
    from scipy import fft  # It keeps a transform's tables, and NumPy does not.

    samples = recording.sound(_RATE)
    samples = samples - samples.mean()
    # Twice the length at least, or the grain would depend on the silence around the take.
    length = 2 * _BANDS_IN_ALL * 2 ** int(np.ceil(np.log2(max(1, len(samples) / _BANDS_IN_ALL))))
    spectrum = fft.rfft(samples, length)
    power = np.sort(_band_powers(spectrum))
    if power[-12:].sum() > 0.99 * power.sum():
        raise NoSignal("a steady tone, which any two recordings may share")
    low, high = (hertz * length // _RATE for hertz in (400, 2200))
    middle = fft.irfft(np.pad(spectrum[low:high], (low, 0)), length)[: len(samples)]
    loudness = np.sqrt(np.add.reduceat(middle**2, np.arange(0, len(samples), _STEP)))
    passed = np.cumsum(np.maximum(loudness - 0.05 * loudness.max(), 0) + 1e-20)
    fade = np.repeat(np.clip(5 * passed / passed[-1] - 2, 0, 1), _STEP)[: len(samples)].astype(np.float32)
    later = fft.rfft(samples * fade, length)
    return np.concatenate([_grain(spectrum - later), _grain(later)])


def _band_powers(spectrum: np.ndarray) -> np.ndarray:
    parts = spectrum[:-1].view(spectrum.real.dtype).reshape(_BANDS_IN_ALL, -1)
    return np.einsum("ij,ij->i", parts, parts, dtype=np.float64)


def _grain(spectrum: np.ndarray) -> np.ndarray:
    grain = np.diff(np.log(_band_powers(spectrum)[_FIRST_BAND - 1 : _FIRST_BAND + _BANDS + 1] + 1e-30), 2)
    # Levelled, so that a few lines of hum count for little.
    return 1.3 * np.tanh(grain / (np.median(np.abs(grain)) + 1e-12))


def _sounds_the_same(one: np.ndarray, other: np.ndarray) -> bool:
    """A room or a hum leaves its grain on both halves, so the halves' difference must agree too."""
    (a, b), (c, d) = np.split(one, 2), np.split(other, 2)
    return min(_correlation(a, c), _correlation(b, d), _correlation(a - b, c - d)) > 0.35


def _thumbnails(recording: Recording) -> np.ndarray:
    frames = np.array(list(islice(recording.frames(SECONDS_PER_FRAME, (2 * _SIDE, 2 * _SIDE)), _FRAMES)), np.float32)
    grey = frames.reshape(-1, _SIDE, 2, _SIDE, 2, 3).mean(axis=(2, 4, 5)).reshape(-1, LENGTH)
    if grey.std() < 1:
        raise NoSignal("a blank picture")
    return (grey - grey.mean()) / grey.std()


def _still(recording: Recording) -> np.ndarray:
    return _thumbnails(recording).mean(axis=0)


def _looks_the_same(one: np.ndarray, other: np.ndarray) -> bool:
    """No spot may differ, since a mouth alone tells two expressions apart."""
    return bool(np.abs(one - other).max() < 0.2)


def _motion(recording: Recording) -> np.ndarray:
    """How the first frames change, which leaves out the person and the set that two takes share."""
    frames = _thumbnails(recording)
    # A fade is the same in every clip of a series, so frames are levelled, and the faintest left out.
    spread = frames.std(axis=1, keepdims=True)
    levelled = (frames - frames.mean(axis=1, keepdims=True)) / np.maximum(spread, 1e-6)
    changes = np.diff(levelled[spread[:, 0] > 0.5 * spread.max()], 2, axis=0)
    if len(changes) == 0 or changes.std() < 0.003:
        raise NoSignal("no motion")
    # Each step is folded in with signs and an order of its own, which keeps the angle between two videos.
    stream = np.random.default_rng(0)
    folded = sum(stream.permutation(change) * stream.choice((-1, 1), LENGTH) for change in changes)
    return np.asarray(folded) / np.std(folded)


def _moves_the_same(one: np.ndarray, other: np.ndarray) -> bool:
    return _correlation(one, other) > 0.85


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(one @ other / (np.linalg.norm(one) * np.linalg.norm(other) + 1e-12))


SOUND = Likeness("sound", "audio", _sound, _sounds_the_same)
STILL = Likeness("still", "video", _still, _looks_the_same)
MOTION = Likeness("motion", "video", _motion, _moves_the_same)
