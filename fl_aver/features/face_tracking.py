"""Finds a face again by its own look, which is several times as quick as a finder. It imports OpenCV."""

from dataclasses import replace

import cv2
import numpy as np

from fl_aver.features.faces import Face, crop_face

# The face is seen at this size, in a patch of that size.
_FACE, _PATCH = 48, 76
# The eyes and the nose, which speech moves least.
_TOP, _BOTTOM, _SIDE = 6, 34, 4
_LEAST_MATCH = 0.85
# In pixels. A part of the picture that starts at a multiple of this is halved on the same grid as the whole.
_ALIGNMENT = 16
_REFINEMENT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 1e-3)

# Callers work on several clips at once.
cv2.setNumThreads(1)


class Template:
    def __init__(self, picture: np.ndarray, face: Face) -> None:
        self._look = _patch(picture, face, _FACE)[_TOP:_BOTTOM, _SIDE:-_SIDE]

    def find_near(self, picture: np.ndarray, last: Face) -> Face | None:
        """`last`, shifted and turned to match. None if the face has gone, turned away or changed its distance."""
        patch = _patch(picture, last, _PATCH)
        *_, (left, top) = cv2.minMaxLoc(cv2.matchTemplate(patch, self._look, cv2.TM_CCOEFF_NORMED))
        start = np.array([[1, 0, left], [0, 1, top]], np.float32)
        try:
            match, warp = cv2.findTransformECC(self._look, patch, start, cv2.MOTION_EUCLIDEAN, _REFINEMENT, None, 1)  # type: ignore[call-overload]
        except cv2.error:  # It raises where the two are nothing alike.
            return None
        if match < _LEAST_MATCH:
            return None
        middle = (_FACE - 1) / 2
        right, down = (warp @ (middle - _SIDE, middle - _TOP, 1) - (_PATCH - 1) / 2) / _FACE
        return replace(last.moved(right, down), roll=last.roll + float(np.degrees(np.arcsin(warp[1, 0]))))


def _patch(picture: np.ndarray, face: Face, size: int) -> np.ndarray:
    # Only the face's surroundings are converted. They hold the patch however it is turned.
    reach = 0.75 * face.size * size / _FACE + _ALIGNMENT
    rows, columns = _around(face.y, reach, picture.shape[0]), _around(face.x, reach, picture.shape[1])
    grey = cv2.cvtColor(picture[rows, columns], cv2.COLOR_RGB2GRAY)
    face = Face(face.x - columns.start, face.y - rows.start, face.size, face.roll)
    # Halving the picture is far quicker than turning a large face. It puts the centre of pixel 2n at that of pixel n.
    while face.size > 1.5 * _FACE:
        grey, face = cv2.pyrDown(grey), Face((face.x + 0.5) / 2, (face.y + 0.5) / 2, face.size / 2, face.roll)
    return crop_face(grey, face, size, size / _FACE).astype(np.float32)


def _around(centre: float, reach: float, side: int) -> slice:
    centre = min(max(centre, 0), side)
    return slice(max(int(centre - reach) // _ALIGNMENT, 0) * _ALIGNMENT, int(centre + reach))
