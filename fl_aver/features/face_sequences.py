"""MMER's face front end: short sequences of grey crops that differ from each other by perceptual hash."""

from collections.abc import Iterator
from itertools import islice
from typing import ClassVar

import numpy as np

from fl_aver.corpus.utterance import Modality
from fl_aver.features.face_finder import DEFAULT_FINDER
from fl_aver.features.faces import Person
from fl_aver.features.front_end import SECONDS_PER_FRAME, FrontEnd, Recording
from fl_aver.settings import settings

_HASHED_SIZE = 32
_HASH_SIDE = 8


def perceptual_hash(face: np.ndarray) -> np.ndarray:
    """64 bits: whether each of the lowest spatial frequencies is above their median."""
    import cv2

    small = cv2.resize(face, (_HASHED_SIZE, _HASHED_SIZE), interpolation=cv2.INTER_AREA)
    lowest = cv2.dct(small.astype(np.float32))[:_HASH_SIDE, :_HASH_SIDE].ravel()
    return lowest > np.median(lowest)


def distinct_sequences(hashes: np.ndarray, length: int) -> Iterator[list[int]]:
    """Disjoint sets of frames, the most varied first, each in time order. Too few frames for one are repeated."""
    if len(hashes) < length:
        yield [index * len(hashes) // length for index in range(length)]
    distances = (hashes[:, None] != hashes[None]).sum(axis=2)
    left = list(range(len(hashes)))
    while len(left) >= length:
        picked: list[int] = []
        while len(picked) < length:
            apart = distances[np.ix_(left, picked)].min(axis=1) if picked else distances[np.ix_(left, left)].sum(axis=1)
            picked.append(left.pop(int(apart.argmax())))
        yield sorted(picked)


@settings
class FaceSequences(FrontEnd):
    modality: ClassVar[Modality] = "video"
    dtype: ClassVar[str] = "uint8"

    size: int
    length: int
    sequences: int
    cropped: bool

    def person(self, recording: Recording) -> Person | None:
        from fl_aver.features.people import follow

        return None if self.cropped else follow(recording, DEFAULT_FINDER, self.size, False)

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """One batch of shape [sequences, length, size, size]."""
        import cv2

        person = self.person(recording)
        crops = person.crops if person else recording.frames(SECONDS_PER_FRAME, (self.size, self.size))
        faces = np.stack([cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY) for crop in crops])
        hashes = np.stack([perceptual_hash(face) for face in faces])
        yield faces[list(islice(distinct_sequences(hashes, self.length), self.sequences))]
