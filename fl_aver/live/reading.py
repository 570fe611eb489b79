"""One update of the page: where the face is, and what the model makes of the last seconds."""

from typing import Any

from fl_aver.features.face_finder import find_face
from fl_aver.features.media import BufferedRecording
from fl_aver.inference.predictor import Predictor
from fl_aver.live.capture import Capture

# The finder may miss a face in one picture. After this many, the person has left.
_MISSES = 2


def read(predictor: Predictor, capture: Capture) -> dict[str, Any]:
    """`face` is the newest picture's box: left, top, width and height, as shares of that picture."""
    box, pictures = None, []
    if capture.pictures:
        *earlier, newest = capture.pictures
        picture = newest.rgb()
        if face := find_face(picture):
            box = [value / side for value, side in zip(face.box, 2 * picture.shape[1::-1], strict=True)]
        if _needs_face(predictor):
            # A search that finds nothing is the slowest step of all, so it is never repeated on an earlier picture.
            present = face or any(still.has_face for still in capture.pictures[-_MISSES:-1])
            earlier = [still for still in earlier if present and still.has_face]
        pictures = [(still.time, still.rgb()) for still in earlier]
        if face or not _needs_face(predictor):
            pictures.append((newest.time, picture))

    answer = predictor.predict(BufferedRecording(capture.samples(), capture.rate, pictures)).as_json()
    if capture.pictures and not pictures:
        answer["no_signal"]["video"] = "no face was found"
    return {**answer, "face": box}


def _needs_face(predictor: Predictor) -> bool:
    return any("face" in predictor.bundle.branches[name].needs for name in predictor.modalities)
