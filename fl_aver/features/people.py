"""Follows the people in a clip, and picks the one to read. It imports OpenCV, so import it late."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fl_aver.features.face_finder import FaceFinder
from fl_aver.features.face_tracking import Template
from fl_aver.features.faces import Face, Person, crop_face
from fl_aver.features.front_end import SECONDS_PER_FRAME, NoSignal, Recording
from fl_aver.features.remembering import remembered

# Every frame is searched for a face that is clearly larger than those in view. Smaller ones, down to a share of the
# largest, are looked for only now and then, since that costs far more.
_LARGER, _SMALLER, _FRAMES_PER_CENSUS = 1.3, 1 / 3, 16
# Somebody who went out of view may come back anywhere, if their size has changed by less than this factor.
_SAME_SIZE = 1.5
# In a crowd, only the most prominent are followed.
_MOST_FOLLOWED = 6


@dataclass(eq=False)
class _Track:
    """One person's face in each frame that showed it."""

    faces: list[Face] = field(default_factory=list)
    crops: list[np.ndarray] = field(default_factory=list)
    template: Template | None = None

    def prominence(self) -> float:
        return sum(face.size for face in self.faces)


@remembered
def follow(recording: Recording, finder: FaceFinder, size: int, tracking: bool) -> Person:
    """The person whose face is shown largest and longest, in crops of `size` pixels.

    With `tracking`, a face is matched from frame to frame, and the finder is asked only when that fails.
    """
    tracks: list[_Track] = []
    most_in_view = 0
    for index, picture in enumerate(recording.frames(SECONDS_PER_FRAME)):
        in_view: dict[_Track, Face] = {}
        for track in tracks:
            if (face := _moved(track, picture, finder)) and not any(map(face.overlaps, in_view.values())):
                in_view[track] = face
        for face in _newcomers(picture, finder, list(in_view.values()), census=index % _FRAMES_PER_CENSUS == 0):
            in_view[_owner(face, [track for track in tracks if track not in in_view])] = face
        for track, face in in_view.items():
            track.faces.append(face)
            track.crops.append(crop_face(picture, face, size))
            if tracking and track.template is None:
                track.template = Template(picture, face)
        most_in_view = max(most_in_view, len(in_view))
        tracks = sorted(dict.fromkeys([*tracks, *in_view]), key=_Track.prominence, reverse=True)[:_MOST_FOLLOWED]
    if not tracks:
        raise NoSignal("no face was found")
    height, width, _ = picture.shape
    box = np.median([face.box for face in tracks[0].faces], axis=0) / (width, height, width, height)
    return Person(np.stack(tracks[0].crops), tuple(box.tolist()), most_in_view)


def _moved(track: _Track, picture: np.ndarray, finder: FaceFinder) -> Face | None:
    if track.template and (face := track.template.find_near(picture, track.faces[-1])):
        return face
    track.template = None
    return finder.find_near(picture, track.faces[-1])


def _newcomers(picture: np.ndarray, finder: FaceFinder, known: list[Face], census: bool) -> Iterator[Face]:
    if not known:
        if not (first := next(finder.find(picture), None)):
            return
        known = [first]
        yield first
    largest = max(face.size for face in known)
    smallest = largest * (_SMALLER if census else _LARGER)
    # A picture that is cropped to one face has no room for another.
    if largest + 2 * smallest < max(picture.shape):
        yield from finder.find_others(picture, smallest, known)


def _owner(face: Face, absent: list[_Track]) -> _Track:
    """The nearest of those out of view who could have this face, or else a new person."""

    def fits(last: Face) -> bool:
        return face.overlaps(last) or 1 / _SAME_SIZE < face.size / last.size < _SAME_SIZE

    def distance(track: _Track) -> float:
        return abs(complex(face.x - track.faces[-1].x, face.y - track.faces[-1].y))

    return min((track for track in absent if fits(track.faces[-1])), key=distance, default=_Track())
