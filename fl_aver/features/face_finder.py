"""Finds the largest face in a picture, and cuts it out upright. It imports OpenCV, so import it late."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from fl_aver.features.front_end import NoSignal

# Each search is (the picture's shorter side, the smallest face) in pixels. Most faces are found by the quick first one.
_SEARCHES = ((80, 24), (240, 22))
_LONGEST_SIDE = 4
# The cascade needs room around a face, which a picture that is already cropped lacks.
_BORDER = 0.2
# A close look sees the face at this size, in a patch of that size.
_FACE, _PATCH = 48, 76
# Faces get dozens of hits in a close look, and things that merely resemble one get a handful.
_LEAST_HITS = 16
_TILTS = (0.0, -20.0, 20.0)
_ROLLS = np.arange(-12.0, 13.0, 3.0)

# Callers work on several clips at once, and a cascade cannot be shared between threads.
cv2.setNumThreads(1)
_own = threading.local()


@dataclass(frozen=True)
class Face:
    """A square about a centre, in the picture's pixels, turned clockwise by `roll` degrees."""

    x: float
    y: float
    size: float
    roll: float = 0.0

    @property
    def box(self) -> tuple[float, float, float, float]:
        """Left, top, width and height. It may reach past the picture's edges."""
        return self.x - self.size / 2, self.y - self.size / 2, self.size, self.size

    def moved(self, right: float, down: float) -> "Face":
        """Shifted along the face's own axes, by shares of its size."""
        shift = complex(right, down) * self.size * np.exp(1j * np.radians(self.roll))
        return replace(self, x=float(self.x + shift.real), y=float(self.y + shift.imag))


def find_face(picture: np.ndarray, near: Face | None = None) -> Face | None:
    """The largest face in an RGB picture. `near`, the face of the previous frame, is followed while it stays there."""
    grey = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
    if near and (face := _look_closely(grey, near)):
        return _straighten(grey, face)
    for guess in _guesses(grey):
        for tilt in _TILTS:
            if face := _look_closely(grey, replace(guess, roll=tilt)):
                return _straighten(grey, face)
    return None


def crop_face(picture: np.ndarray, face: Face, size: int, span: float = 1.0) -> np.ndarray:
    """An upright square of `size` pixels that covers `span` times the face's width."""
    # Sampling finely and then averaging avoids the aliasing that a direct warp of a large face has.
    fine = size * max(1, round(face.size * span / size))
    matrix: np.ndarray = cv2.getRotationMatrix2D((face.x - 0.5, face.y - 0.5), face.roll, fine / (face.size * span))
    matrix[:, 2] += (fine / 2 - face.x, fine / 2 - face.y)
    warped = cv2.warpAffine(picture, matrix, (fine, fine), borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA)


def face_crops(pictures: Iterable[np.ndarray], size: int, span: float = 1.0) -> Iterator[np.ndarray]:
    """An aligned crop of each picture that shows a face. Raises `NoSignal` if none does."""
    last = None
    for picture in pictures:
        if face := find_face(picture, last):
            last = face
            yield crop_face(picture, face, size, span)
    if last is None:
        raise NoSignal("no face was found")


def _detect(grey: np.ndarray, step: float, neighbours: int, smallest: int) -> np.ndarray:
    if not hasattr(_own, "cascade"):
        folder = Path(cv2.__file__).parent / "data"
        _own.cascade = cv2.CascadeClassifier(str(folder / "haarcascade_frontalface_alt2.xml"))
    boxes = _own.cascade.detectMultiScale(grey, step, neighbours, minSize=(smallest, smallest))
    return np.array(boxes, dtype=float).reshape(-1, 4)


def _guesses(grey: np.ndarray) -> Iterator[Face]:
    height, width = grey.shape
    for side, smallest in _SEARCHES:
        scale = side / max(min(height, width), max(height, width) / _LONGEST_SIDE)
        shape = max(round(width * scale), 1), max(round(height * scale), 1)
        border = round(side * _BORDER) if side == _SEARCHES[0][0] else 0
        small = np.pad(cv2.resize(grey, shape, interpolation=cv2.INTER_AREA), border, mode="edge")
        boxes = _detect(small, 1.15, 1, smallest).tolist()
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
