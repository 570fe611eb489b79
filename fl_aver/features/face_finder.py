"""A face's place in a picture, and the plug-in that finds it. OpenCV is slow to load, so it is imported late."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fl_aver.settings import Plugin, settings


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

    def overlaps(self, other: "Face") -> bool:
        """Whether the centre of one lies on the other."""
        return max(abs(self.x - other.x), abs(self.y - other.y)) < max(self.size, other.size) / 2


@dataclass(frozen=True, eq=False)
class Person:
    """The one whose face is read in a clip."""

    # Upright RGB squares, one for each frame that shows the face.
    crops: np.ndarray
    # Where the face mostly is: left, top, width and height, as shares of the picture.
    box: tuple[float, ...]
    # The most faces that were in view at once, this one among them.
    faces: int


class FaceFinder(Plugin, ABC):
    """Several threads use one finder at once."""

    @abstractmethod
    def find(self, picture: np.ndarray, smallest: float = 0.0) -> Iterator[Face]:
        """The faces in an RGB picture, the largest first. It need not look for any under `smallest` pixels."""

    def find_near(self, picture: np.ndarray, last: Face) -> Face | None:
        """The face that was at `last` in the frame before."""
        return next((face for face in self.find(picture, last.size / 2) if face.overlaps(last)), None)


@settings
class HaarCascade(FaceFinder):
    """OpenCV's detector of faces that look towards the camera."""

    def find(self, picture: np.ndarray, smallest: float = 0.0) -> Iterator[Face]:
        from fl_aver.features import haar

        return haar.find(picture, smallest)

    def find_near(self, picture: np.ndarray, last: Face) -> Face | None:
        from fl_aver.features import haar

        return haar.find_near(picture, last)


DEFAULT_FINDER = HaarCascade()


def find_face(picture: np.ndarray, near: Face | None = None, finder: FaceFinder = DEFAULT_FINDER) -> Face | None:
    """The largest face in an RGB picture. `near`, the face of the previous frame, is followed while it stays there."""
    return (near and finder.find_near(picture, near)) or next(finder.find(picture), None)


def crop_face(picture: np.ndarray, face: Face, size: int, span: float = 1.0) -> np.ndarray:
    """An upright square of `size` pixels that covers `span` times the face's width."""
    import cv2

    # Sampling finely and then averaging avoids the aliasing that a direct warp of a large face has.
    fine = size * max(1, round(face.size * span / size))
    matrix: np.ndarray = cv2.getRotationMatrix2D((face.x - 0.5, face.y - 0.5), face.roll, fine / (face.size * span))
    matrix[:, 2] += (fine / 2 - face.x, fine / 2 - face.y)
    warped = cv2.warpAffine(picture, matrix, (fine, fine), borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA)
