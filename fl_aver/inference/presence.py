"""Whether a recording holds anybody at all. A network gives hiss or an empty room as sure an answer as a person."""

from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np

from fl_aver.corpus.utterance import Modality
from fl_aver.features.front_end import NoSignal, Recording
from fl_aver.features.speech import trim_to_speech

Check = Literal["voice", "detail", "face"]

_RATE = 16_000
_SECONDS_PER_LOOK = 0.32
_THUMBNAIL = (16, 16)
# In grey levels, across a thumbnail. A covered lens, a blank screen and the sensor's noise stay below it.
_LEAST_CONTRAST = 4.0


def _voice(recording: Recording) -> None:
    trim_to_speech(recording.sound(_RATE), _RATE)


def _detail(recording: Recording) -> None:
    thumbnails = recording.frames(_SECONDS_PER_LOOK, _THUMBNAIL)
    if not any(np.std(thumbnail, axis=(0, 1)).max() >= _LEAST_CONTRAST for thumbnail in thumbnails):
        raise NoSignal("a blank picture")


def _face(recording: Recording) -> None:
    from fl_aver.features.face_finder import find_face

    if not any(map(find_face, recording.frames(_SECONDS_PER_LOOK))):
        raise NoSignal("no face was found")


_CHECKS: dict[Check, Callable[[Recording], None]] = {"voice": _voice, "detail": _detail, "face": _face}
# The strictest first.
_CANDIDATES: dict[str, tuple[Check, ...]] = {"audio": ("voice",), "video": ("face", "detail")}


def require(checks: Iterable[Check], recording: Recording) -> None:
    """Raises `NoSignal` at the first check that fails."""
    for check in checks:
        _CHECKS[check](recording)


def needs_of(modality: Modality, takes: Sequence[Recording]) -> tuple[Check, ...]:
    """The strictest check that all these training takes pass: a model of drawings must not ask for a real face."""
    for check in _CANDIDATES.get(modality, ()):
        try:
            for take in takes:
                require([check], take)
        except NoSignal:
            continue
        return (check,)
    return ()
