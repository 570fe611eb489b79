"""Finds faces with OpenCV's Haar cascade, and turns them upright."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from fl_aver.features.faces import Face, crop_face

# Each search is (the picture's shorter side, the smallest face) in pixels. Most faces are found by the quick first one.
_SEARCHES = ((80, 24), (240, 22))
_LONGEST_SIDE = 4
# The cascade needs room around a face, which a picture that is already cropped lacks.
_BORDER = 0.2
# A close look sees the face at this size, in a patch of that size.
_FACE, _PATCH = 48, 76
# Faces get dozens of hits in a close look, and things that merely resemble one get a handful.
_LEAST_HITS = 16
# In grey levels. The cascade passes over whatever has little contrast, so a dim picture is given more.
_DIM, _USUAL_CONTRAST, _MOST_GAIN = 20.0, 50.0, 8.0
_TILTS = (0.0, -20.0, 20.0)
_ROLLS = np.arange(-12.0, 13.0, 3.0)

# Callers work on several clips at once, and a cascade cannot be shared between threads.
cv2.setNumThreads(1)
_own = threading.local()


def find(picture: np.ndarray, smallest: float, known: Sequence[Face]) -> Iterator[Face]:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    found = list(known)
    for guess in _guesses(grey, smallest):
        if any(map(guess.overlaps, found)):
            continue
        looks = (_look_closely(grey, replace(guess, roll=tilt)) for tilt in _TILTS)
        if (face := next(filter(None, looks), None)) and not any(map(face.overlaps, known)):
            found.append(face)
            yield _straighten(grey, face)


def find_near(picture: np.ndarray, last: Face) -> Face | None:
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    face = _look_closely(grey, last)
    return face and _straighten(grey, face)


def _cascade() -> cv2.CascadeClassifier:
    # On Windows, OpenCV cannot open a file whose path has a letter outside ASCII.
    text = (Path(cv2.__file__).parent / "data" / "haarcascade_frontalface_alt2.xml").read_text("utf-8")
    storage, cascade = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY), cv2.CascadeClassifier()
    cascade.read(storage.getFirstTopLevelNode())
    return cascade


def _detect(grey: np.ndarray, step: float, neighbours: int, smallest: int) -> np.ndarray:
    if not hasattr(_own, "cascade"):
        _own.cascade = _cascade()
    if (contrast := float(grey.std())) < _DIM:
        gain = min(_USUAL_CONTRAST / max(contrast, 1), _MOST_GAIN)
        grey = np.clip((grey - grey.mean()) * gain + 128, 0, 255).astype(np.uint8)
    boxes = _own.cascade.detectMultiScale(grey, step, neighbours, minSize=(smallest, smallest))
    return np.array(boxes, dtype=float).reshape(-1, 4)


def _guesses(grey: np.ndarray, smallest: float) -> Iterator[Face]:
    height, width = grey.shape
    extent = max(min(height, width), max(height, width) / _LONGEST_SIDE)
    finest, least = _SEARCHES[-1]
    searches = [(min(least * extent / smallest, finest), least)] if smallest else _SEARCHES
    for side, least in searches:
        scale = side / extent
        shape = max(round(width * scale), 1), max(round(height * scale), 1)
        border = round(side * _BORDER) if side < finest else 0
        small = np.pad(cv2.resize(grey, shape, interpolation=cv2.INTER_AREA), border, mode="edge")
        boxes = _detect(small, 1.15, 1, least).tolist()
        for left, top, size, _ in sorted(boxes, key=lambda box: (-box[2], box)):
            yield Face((left + size / 2 - border) / scale, (top + size / 2 - border) / scale, size / scale)


def _look_closely(grey: np.ndarray, guess: Face) -> Face | None:
    """The mean of the cascade's many overlapping hits is steadier than any one of them."""
    hits = _detect(crop_face(grey, guess, _PATCH, _PATCH / _FACE), 1.06, 0, round(_FACE * 0.75))
    if len(hits) < _LEAST_HITS:
        return None
    left, top, size, _ = hits.mean(axis=0)
    face = guess.moved((left + (size - _PATCH) / 2) / _FACE, (top + (size - _PATCH) / 2) / _FACE)
    return replace(face, size=float(guess.size * size / _FACE))


def _straighten(grey: np.ndarray, face: Face) -> Face:
    """Turns and shifts the face to where its eyes, nose and mouth best match their own mirror image."""
    patch = crop_face(grey, face, _FACE).astype(np.float32)
    detail: np.ndarray = cv2.GaussianBlur(patch, (0, 0), 0.8) / (cv2.GaussianBlur(patch, (0, 0), 3) + 8)
    middle, rim = (_FACE - 1) / 2, _FACE // 6
    matches = []
    for roll in _ROLLS:
        matrix = cv2.getRotationMatrix2D((middle, middle), roll, 1)
        turned = cv2.warpAffine(detail, matrix, detail.shape, borderMode=cv2.BORDER_REPLICATE)[rim : -rim // 2]
        matches.append(cv2.matchTemplate(turned, cv2.flip(turned[:, rim:-rim], 1), cv2.TM_CCOEFF_NORMED)[0])
    match = np.array(matches)
    weights = np.exp(30 * (match - match.max()))
    weights /= weights.sum()
    # A face that is off centre by one pixel is two pixels from its mirror image.
    right = weights.sum(axis=0) @ np.arange(-rim, rim + 1) / 2
    roll = np.clip(face.roll + weights.sum(axis=1) @ _ROLLS, -40, 40)
    return replace(face, roll=float(roll)).moved(right / _FACE, 0)
