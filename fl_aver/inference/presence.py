"""Whether a recording holds anybody at all. A network gives hiss or an empty room as sure an answer as a person."""

from collections.abc import Iterable, Sequence
from typing import Literal, Protocol, runtime_checkable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fl_aver.features.face_finder import find_face
from fl_aver.features.faces import Person
from fl_aver.features.front_end import SECONDS_PER_FRAME, FrontEnd, NoSignal, Recording
from fl_aver.features.mel import log_mel
from fl_aver.features.remembering import Remembering
from fl_aver.features.speech import trim_to_speech
from fl_aver.features.voice import RATE, voice_in

Check = Literal["voice", "sound", "detail", "face", "motion", "words"]

# In seconds. Anything shorter may be one held vowel.
_SHORTEST_STEADY = 0.6
_SMOOTHED_FRAMES = 9
# A click, as where a sound is switched on, lasts no longer.
_CLICK_FRAMES = 6
# As a share of the loudest band's power. Below it a band holds only leakage.
_FAINT_BAND = 1e-4
# In decibels.
_LEAST_RISE = 5.0
_THUMBNAIL = (16, 16)
# In grey levels, across a thumbnail. A covered lens, a blank screen and the sensor's noise stay below it.
_LEAST_CONTRAST = 4.0
# In grey levels, between two crops of a face. A codec changes a frozen picture by less, and a living face moves more.
_LEAST_MOTION = 1.0
# A corpus of speech or of clips has the odd take that fails a check.
_LEAST_PASSING = 0.9


@runtime_checkable
class FollowsPerson(Protocol):
    """A front end that reads one person's face from frame to frame."""

    def person(self, recording: Recording) -> Person | None: ...


def person_in(recording: Recording, front_end: FrontEnd | None) -> Person | None:
    return front_end.person(recording) if isinstance(front_end, FollowsPerson) else None


def require(
    checks: Iterable[Check], recording: Recording, front_end: FrontEnd | None = None, synthetic: bool = False
) -> None:
    """Raises `NoSignal` at the first check that fails. A model of `synthetic` voices does not ask for a real one."""
    for check in checks:
        match check:
            case "sound":
                trim_to_speech(recording.sound(RATE), RATE)
            case "voice":
                _voice(recording, synthetic)
            case "words":
                _words(recording, synthetic)
            case "detail":
                _detail(recording)
            case "face":
                _face(recording)
            case "motion":
                _motion(person_in(recording, front_end))


def needs_of(front_end: FrontEnd, takes: Sequence[Recording], synthetic: bool = False) -> tuple[Check, ...]:
    """The strictest check that these training takes pass: a model of drawings must not ask for a real face."""

    def passes(check: Check, take: Recording) -> bool:
        try:
            require([check], Remembering(take), front_end, synthetic)
        except NoSignal:
            return False
        return True

    for check in _candidates(front_end, synthetic):
        if sum(passes(check, take) for take in takes) >= _LEAST_PASSING * len(takes):
            return (check,)
    return ()


def _candidates(front_end: FrontEnd, synthetic: bool) -> tuple[Check, ...]:
    """The strictest first."""
    if front_end.modality != "video":
        return ("voice", "sound") if front_end.modality == "audio" else ("words",)
    if finds_faces(front_end):
        return ("motion",) if isinstance(front_end, FollowsPerson) else ()
    return ("detail",) if synthetic else ("face", "detail")


def finds_faces(front_end: FrontEnd) -> bool:
    """Whether it refuses a picture without a face by itself."""
    if front_end.modality != "video":
        return False

    # A study whose features are cached has no other need of PyAV.
    from fl_aver.features.media import BufferedRecording

    shades = np.broadcast_to(np.arange(256, dtype=np.uint8)[:, None], (192, 256, 3))
    try:
        list(front_end.cut(BufferedRecording(pictures=[(step * SECONDS_PER_FRAME, shades) for step in range(4)])))
    except NoSignal:
        return True
    return False


def _voice(recording: Recording, synthetic: bool) -> None:
    _unsteady(recording)
    if not synthetic and not voice_in(recording).speech:
        raise NoSignal("no voice was found")


def _unsteady(recording: Recording) -> None:
    """Speech rises and falls in some band of frequencies. Hiss, hum and a fan do so in none, however loud they are."""
    samples = recording.sound(RATE)
    trim_to_speech(samples, RATE)
    # A muted start is not the level of the room.
    samples = np.trim_zeros(samples)
    if len(samples) < _SHORTEST_STEADY * RATE:
        return
    power = 10 ** log_mel(samples - samples.mean(), RATE, fft=512, hop=256, bands=10)[:, 2:-2]
    power += _FAINT_BAND * power.max()
    # Noise flickers, so a level is averaged: over time for slow changes in one band, over bands for quick ones in all.
    slow = np.log10(np.median(sliding_window_view(power, _SMOOTHED_FRAMES, axis=1), axis=2))
    quick = np.log10(power).mean(axis=0)
    if all(
        10 * (np.sort(levels)[-_CLICK_FRAMES] - np.percentile(levels, 25)) < _LEAST_RISE for levels in (*slow, quick)
    ):
        raise NoSignal("only a steady noise")


def _words(recording: Recording, synthetic: bool) -> None:
    """Speech recognition makes up words for noise."""
    try:
        recording.text()
    except NoSignal:
        _voice(recording, synthetic)


def _detail(recording: Recording) -> None:
    thumbnails = recording.frames(SECONDS_PER_FRAME, _THUMBNAIL)
    if not any(np.std(thumbnail, axis=(0, 1)).max() >= _LEAST_CONTRAST for thumbnail in thumbnails):
        raise NoSignal("a blank picture")


def _face(recording: Recording) -> None:
    if not any(map(find_face, recording.frames(SECONDS_PER_FRAME))):
        raise NoSignal("no face was found")


def _motion(person: Person | None) -> None:
    """A model of clips reads how a face changes, and takes a still picture for a face that is frozen."""
    if person is None:
        return
    first, *later = person.crops.astype(np.int16)
    if not any(np.abs(crop - first).mean() >= _LEAST_MOTION for crop in later):
        raise NoSignal("a still picture, and this model reads a face in motion")
