"""Made-up sounds at 16 kHz, with and without a voice."""

import numpy as np

from fl_aver.inference.probes import probes
from tests.clips import tone

RATE = 16_000
_random = np.random.default_rng(0)
_time = np.arange(3 * RATE) / RATE


def speech():
    """2.3 s that the voice detector takes for speech."""
    return probes()[0].sound(RATE)


def hush(seconds):
    return np.random.default_rng(1).normal(0, 1e-4, round(seconds * RATE)).astype(np.float32)


def click(height=0.3):
    return (_random.normal(0, height, 400) * np.exp(-np.arange(400) / 80)).astype(np.float32)


def _with_pauses(sounds):
    return np.concatenate([part for sound in sounds for part in (sound, hush(_random.uniform(0.1, 0.25)))])


NOT_SPEECH = {
    "keys": _with_pauses(click() for _ in range(14)),
    "beeps": _with_pauses([tone(0.3, 1000)] * 6),
    "knocks": _with_pauses([tone(0.2, 150) * np.exp(-30 * _time[:3200])] * 6),
    "melody": _with_pauses(
        sum(tone(0.4, hertz * rank, level=0.2 / rank) for rank in range(1, 9)) for hertz in (196, 247, 294, 220)
    ),
    "siren": 0.3 * np.sin(2 * np.pi * np.cumsum(600 + 600 * (_time % 1)) / RATE),
}
