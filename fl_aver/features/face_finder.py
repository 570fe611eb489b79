"""The plug-in that finds faces in a picture."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from fl_aver.features.faces import Face
from fl_aver.settings import Plugin, settings


class FaceFinder(Plugin, ABC):
    """Several threads use one finder at once."""

    @abstractmethod
    def find(self, picture: np.ndarray, smallest: float = 0.0) -> Iterator[Face]:
        """The faces in an RGB picture, the largest first. It need not look for any under `smallest` pixels."""

    def find_others(self, picture: np.ndarray, smallest: float, known: Sequence[Face]) -> Iterator[Face]:
        """As `find`, less the faces that are `known`."""
        return (face for face in self.find(picture, smallest) if not any(map(face.overlaps, known)))

    def find_near(self, picture: np.ndarray, last: Face) -> Face | None:
        """The face that was at `last` in the frame before."""
        return next((face for face in self.find(picture, last.size / 2) if face.overlaps(last)), None)


@settings
class HaarCascade(FaceFinder):
    """OpenCV's detector of faces that look towards the camera."""

    def find(self, picture: np.ndarray, smallest: float = 0.0) -> Iterator[Face]:
        return self.find_others(picture, smallest, ())

    def find_others(self, picture: np.ndarray, smallest: float, known: Sequence[Face]) -> Iterator[Face]:
        from fl_aver.features import haar

        return haar.find(picture, smallest, known)

    def find_near(self, picture: np.ndarray, last: Face) -> Face | None:
        from fl_aver.features import haar

        return haar.find_near(picture, last)


DEFAULT_FINDER = HaarCascade()


def find_face(picture: np.ndarray, near: Face | None = None, finder: FaceFinder = DEFAULT_FINDER) -> Face | None:
    """The largest face in an RGB picture. `near`, the face of the previous frame, is followed while it stays there."""
    return (near and finder.find_near(picture, near)) or next(finder.find(picture), None)
