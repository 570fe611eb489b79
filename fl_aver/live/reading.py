"""One update of the page: where the face is, and what the model makes of the last seconds."""

from contextlib import suppress
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from fl_aver.features.face_finder import find_face
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import BufferedRecording
from fl_aver.features.recognition import NOT_INSTALLED, TextFrontEnd, can_recognise
from fl_aver.features.speech import trim_to_speech
from fl_aver.features.voice import RATE, speech_stretches
from fl_aver.inference.predictor import Prediction, Predictor
from fl_aver.inference.presence import require
from fl_aver.live.capture import Capture, Still
from fl_aver.processor import torch_threads

# The finder may miss a face in one picture. After this many, the person has left.
_MISSES = 2
_LONGEST_TEXT = 4000
# In seconds. Less is read only if it is complete, as a single word is.
_LEAST_SPEECH = 1.0


class Words(BaseModel):
    """Recognising speech takes seconds, so it runs apart, and each reading brings its latest result."""

    text: Annotated[str, Field(max_length=_LONGEST_TEXT)] = ""
    why_none: Annotated[str, Field(max_length=_LONGEST_TEXT)] = "speech recognition is starting"


class Moment(Capture):
    words: Words = Words()
    # While a source is starting there is too little to read, and only the face is looked for.
    # A whole file is read as `fl-aver predict` would, however short it is.
    stage: Literal["starting", "running", "whole"] = "running"


def read(predictor: Predictor, moment: Moment) -> dict[str, Any]:
    """`face` is the box of the person who is read: left, top, width and height, as shares of the picture."""
    box = _box(moment.pictures[-1].rgb()) if moment.pictures else None
    if moment.stage == "starting":
        return {**Prediction({}, {}, {}).as_json(), "face": box}
    prediction = predictor.predict(*to_read(predictor, moment, newest_has_face=box is not None))
    # Among several, the largest face of the newest picture may be another's.
    return {**prediction.as_json(), "face": prediction.several_faces.read if box and prediction.several_faces else box}


def to_read(predictor: Predictor, moment: Moment, newest_has_face: bool) -> tuple[BufferedRecording, dict[str, str]]:
    """The recording, and the reason for each modality that is to be left out."""
    stills, absent = moment.pictures, {}
    if moment.stage == "running":
        if stills and predictor.needs_face and not (stills := _with_faces(stills, newest_has_face)):
            absent["video"] = "no face was found"
        if "audio" in predictor.modalities and _is_fragment(moment):
            absent["audio"] = "too little speech to read"
    if "text" in predictor.modalities and not moment.words.text.strip():
        absent["text"] = moment.words.why_none
    pictures = [(still.time, still.rgb()) for still in stills]
    return BufferedRecording(moment.samples(), moment.rate, pictures, moment.words.text), absent


def shows_somebody(predictor: Predictor, capture: Capture) -> bool:
    """Whether there is a voice or a face in it, or anything else that this model reads."""
    recording = capture.recording()
    for check in ("voice", "face"):
        with suppress(NoSignal):
            require([check], recording, synthetic=predictor.bundle.synthetic)
            return True
    return predictor.predict(recording, {"text": "not looked for"}).emotion is not None


def _with_faces(stills: list[Still], newest_has_face: bool) -> list[Still]:
    """A search that finds nothing is the slowest step of all, so it is never repeated."""
    *earlier, newest = stills
    found = [still for still in earlier if still.has_face]
    if newest_has_face:
        return [*found, newest]
    return found if any(still.has_face for still in stills[-_MISSES:-1]) else []


def _is_fragment(capture: Capture) -> bool:
    """Whether the only speech is the first or the last moment of something longer."""
    try:
        samples = BufferedRecording(capture.samples(), capture.rate).sound(RATE)
        speech = trim_to_speech(samples, RATE, speech_stretches(samples))
    except NoSignal:
        return False
    cut_off = any(np.shares_memory(speech, edge) for edge in (samples[:1], samples[-1:]))
    return cut_off and len(speech) < min(_LEAST_SPEECH * RATE, len(samples) / 2)


def hear(predictor: Predictor, capture: Capture) -> Words:
    front_end = predictor.bundle.branches["text"].branch.front_end() if "text" in predictor.modalities else None
    if not isinstance(front_end, TextFrontEnd) or not front_end.transcripts:
        return Words(why_none="this model recognises no speech")
    if not can_recognise():
        return Words(why_none=NOT_INSTALLED)
    recording = BufferedRecording(capture.samples(), capture.rate)
    try:
        # A reading takes the words as given, so this is the only place to refuse those that noise would make up.
        require(["words"], recording, synthetic=predictor.bundle.synthetic)
        # More threads would take the cores that the readings need.
        with torch_threads(1):
            return Words(text=front_end.transcripts.transcribe(recording))
    except NoSignal as absence:
        return Words(why_none=str(absence))


def _box(picture: np.ndarray) -> list[float] | None:
    if not (face := find_face(picture)):
        return None
    height, width, _ = picture.shape
    return [value / side for value, side in zip(face.box, (width, height, width, height), strict=True)]
