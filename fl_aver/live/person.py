"""A person who is enrolled. The page keeps them and sends them with each reading, so the server keeps nothing."""

from copy import copy
from typing import Self

import numpy as np
from pydantic import BaseModel, FiniteFloat

from fl_aver.errors import UserError
from fl_aver.inference.enrolment import Enrolment
from fl_aver.inference.predictor import Predictor
from fl_aver.live.reading import Moment, to_read


class Person(BaseModel):
    clips: int
    strength: float
    offsets: dict[str, list[FiniteFloat]]
    summary: str

    @classmethod
    def enrolled_from(cls, predictor: Predictor, clips: list[Moment]) -> Self:
        # The page has already been told which pictures show a face.
        recordings = (to_read(predictor, clip, any(last.has_face for last in clip.pictures[-1:])) for clip in clips)
        enrolment = predictor.enrolled(predictor.read(*recording)[0] for recording in recordings).enrolment
        assert enrolment
        offsets = {name: offset.tolist() for name, offset in enrolment.offsets.items()}
        return cls(clips=enrolment.clips, strength=enrolment.strength, offsets=offsets, summary=enrolment.summary)

    def reader(self, predictor: Predictor) -> Predictor:
        if any(len(offset) != len(predictor.classes) for offset in self.offsets.values()):
            raise UserError("This person was enrolled with another model. Enrol them again.")
        personal = copy(predictor)
        offsets = {name: np.array(offset) for name, offset in self.offsets.items()}
        personal.enrolment = Enrolment(self.clips, self.strength, offsets)
        return personal
