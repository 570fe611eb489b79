"""A face's place in a picture, and its upright crop. OpenCV is slow to load, so it is imported late."""

from dataclasses import dataclass, replace

import numpy as np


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

    def moved(self, right: float, down: float) -> Face:
        """Shifted along the face's own axes, by shares of its size."""
        shift = complex(right, down) * self.size * np.exp(1j * np.radians(self.roll))
        return replace(self, x=float(self.x + shift.real), y=float(self.y + shift.imag))

    def overlaps(self, other: Face) -> bool:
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


def crop_face(picture: np.ndarray, face: Face, size: int, span: float = 1.0) -> np.ndarray:
    """An upright square of `size` pixels that covers `span` times the face's width."""
    import cv2

    # Sampling finely and then averaging avoids the aliasing that a direct warp of a large face has.
    fine = size * max(1, round(face.size * span / size))
    matrix: np.ndarray = cv2.getRotationMatrix2D((face.x - 0.5, face.y - 0.5), face.roll, fine / (face.size * span))
    matrix[:, 2] += (fine / 2 - face.x, fine / 2 - face.y)
    warped = cv2.warpAffine(picture, matrix, (fine, fine), borderMode=cv2.BORDER_REPLICATE)
    return cv2.resize(warped, (size, size), interpolation=cv2.INTER_AREA)
