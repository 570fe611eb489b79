"""Whether a recording holds anybody at all. A network gives hiss or an empty room as sure an answer as a person."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fl_aver.features.front_end import FrontEnd, NoSignal, Recording
from fl_aver.features.mel import log_mel
from fl_aver.features.speech import trim_to_speech

Check = Literal["voice", "sound", "detail", "face", "words"]

_RATE = 16_000
# In seconds. Anything shorter may be one held vowel.
SHORTEST_STEADY = 0.6
_SMOOTHED_FRAMES = 9
# A click, as where a sound is switched on, lasts no longer.
_CLICK_FRAMES = 6
# As a share of the loudest band's power. Below it a band holds only leakage.
_FAINT_BAND = 1e-4
# In decibels.
_LEAST_RISE = 5.0
_SECONDS_PER_LOOK = 0.32
_THUMBNAIL = (16, 16)
# In grey levels, across a thumbnail. A covered lens, a blank screen and the sensor's noise stay below it.
_LEAST_CONTRAST = 4.0


def _sound(recording: Recording) -> None:
    trim_to_speech(recording.sound(_RATE), _RATE)


def _voice(recording: Recording) -> None:
    """Speech rises and falls in some band of frequencies. Hiss, hum and a fan do so in none, however loud they are."""
    samples = recording.sound(_RATE)
    trim_to_speech(samples, _RATE)
    # A muted start is not the level of the room.
    samples = np.trim_zeros(samples)
    if len(samples) < SHORTEST_STEADY * _RATE:
        return
    power = 10 ** log_mel(samples - samples.mean(), _RATE, fft=512, hop=256, bands=10)[:, 2:-2]
    power += _FAINT_BAND * power.max()
    # Noise flickers, so a level is averaged: over time for slow changes in one band, over bands for quick ones in all.
    slow = np.log10(np.median(sliding_window_view(power, _SMOOTHED_FRAMES, axis=1), axis=2))
    quick = np.log10(power).mean(axis=0)
    if all(
        10 * (np.sort(levels)[-_CLICK_FRAMES] - np.percentile(levels, 25)) < _LEAST_RISE for levels in (*slow, quick)
    ):
        raise NoSignal("only a steady noise")


def _words(recording: Recording) -> None:
    """Speech recognition makes up words for noise."""
    try:
        recording.text()
    except NoSignal:
        _voice(recording)


def _detail(recording: Recording) -> None:
    thumbnails = recording.frames(_SECONDS_PER_LOOK, _THUMBNAIL)
    if not any(np.std(thumbnail, axis=(0, 1)).max() >= _LEAST_CONTRAST for thumbnail in thumbnails):
        raise NoSignal("a blank picture")


def _face(recording: Recording) -> None:
    from fl_aver.features.face_finder import find_face

    if not any(map(find_face, recording.frames(_SECONDS_PER_LOOK))):
        raise NoSignal("no face was found")


_CHECKS: dict[Check, Callable[[Recording], None]] = {
    "voice": _voice,
    "sound": _sound,
    "detail": _detail,
    "face": _face,
    "words": _words,
}
# The strictest first.
_CANDIDATES: dict[str, tuple[Check, ...]] = {
    "audio": ("voice", "sound"),
    "video": ("face", "detail"),
    "text": ("words",),
}


def require(checks: Iterable[Check], recording: Recording) -> None:
    """Raises `NoSignal` at the first check that fails."""
    for check in checks:
        _CHECKS[check](recording)


def needs_of(front_end: FrontEnd, takes: Sequence[Recording], synthetic: bool = False) -> tuple[Check, ...]:
    """The strictest check that all these training takes pass: a model of drawings must not ask for a real face."""
    if finds_faces(front_end):
        return ()
    for check in _CANDIDATES[front_end.modality]:
        if synthetic and check == "face":
            continue
        try:
            for take in takes:
                require([check], take)
        except NoSignal:
            continue
        return (check,)
    return ()


def finds_faces(front_end: FrontEnd) -> bool:
    """Whether it refuses a picture without a face by itself."""
    if front_end.modality != "video":
        return False

    # A study whose features are cached has no other need of PyAV.
    from fl_aver.features.media import BufferedRecording

    shades = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (192, 256, 3))
    try:
        list(front_end.cut(BufferedRecording(pictures=[(step * _SECONDS_PER_LOOK, shades) for step in range(4)])))
    except NoSignal:
        return True
    return False
