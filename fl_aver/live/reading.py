"""One update of the page: where the face is, and what the model makes of the last seconds."""

from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, Field

from fl_aver.features.face_finder import Face, find_face
from fl_aver.features.front_end import NoSignal
from fl_aver.features.media import BufferedRecording
from fl_aver.features.recognition import NOT_INSTALLED, TextFrontEnd, can_recognise
from fl_aver.inference.predictor import Predictor
from fl_aver.inference.presence import require
from fl_aver.live.capture import Capture
from fl_aver.processor import torch_threads

# The finder may miss a face in one picture. After this many, the person has left.
_MISSES = 2
_LONGEST_TEXT = 4000


class Words(BaseModel):
    """Recognising speech takes seconds, so it runs apart, and each reading brings its latest result."""

    text: Annotated[str, Field(max_length=_LONGEST_TEXT)] = ""
    why_none: Annotated[str, Field(max_length=_LONGEST_TEXT)] = "speech recognition is starting"


class Moment(Capture):
    words: Words = Words()


def read(predictor: Predictor, moment: Moment) -> dict[str, Any]:
    """`face` is the newest picture's box: left, top, width and height, as shares of that picture."""
    box, pictures, absent = None, [], {}
    if moment.pictures:
        *earlier, newest = moment.pictures
        picture = newest.rgb()
        if face := find_face(picture):
            box = _shares(face, picture)
        pictures = [(newest.time, picture)]
        if predictor.needs_face:
            # A search that finds nothing is the slowest step of all, so it is never repeated.
            earlier = [still for still in earlier if still.has_face]
            pictures = pictures if face else []
            if not face and not any(still.has_face for still in moment.pictures[-_MISSES:-1]):
                earlier, absent["video"] = [], "no face was found"
        pictures = [(still.time, still.rgb()) for still in earlier] + pictures
    if "text" in predictor.modalities and not moment.words.text.strip():
        absent["text"] = moment.words.why_none
    recording = BufferedRecording(moment.samples(), moment.rate, pictures, moment.words.text)
    return {**predictor.predict(recording, absent).as_json(), "face": box}


def hear(predictor: Predictor, capture: Capture) -> Words:
    front_end = predictor.bundle.branches["text"].branch.front_end() if "text" in predictor.modalities else None
    if not isinstance(front_end, TextFrontEnd) or not front_end.transcripts:
        return Words(why_none="this model recognises no speech")
    if not can_recognise():
        return Words(why_none=NOT_INSTALLED)
    recording = BufferedRecording(capture.samples(), capture.rate)
    try:
        # A reading takes the words as given, so this is the only place to refuse those that noise would make up.
        require(["words"], recording)
        # More threads would take the cores that the readings need.
        with torch_threads(1):
            return Words(text=front_end.transcripts.transcribe(recording))
    except NoSignal as absence:
        return Words(why_none=str(absence))


def _shares(face: Face, picture: np.ndarray) -> list[float]:
    height, width, _ = picture.shape
    return [value / side for value, side in zip(face.box, (width, height, width, height), strict=True)]
