"""Reads a person against their own unlabelled clips, by taking off what their scores have in common."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fl_aver.errors import UserError

FEWEST_CLIPS = 3
# The mean of a few clips is mostly chance, so it counts as if this many typical ones were among them.
_TYPICAL_CLIPS = 3
# The share of the clips' departure from the typical scores that lies between them, and is not common to them all. Clips
# of one emotion have little, and their mean is that emotion, not the person. Enrolment fades in between these two.
_VARIETY = (0.25, 0.55)


@dataclass(frozen=True)
class Enrolment:
    clips: int
    # From 0, where the clips seem to show one emotion and are not used, to 1.
    strength: float
    # By modality, what is taken off each window's scores.
    offsets: Mapping[str, np.ndarray] = field(repr=False)

    @property
    def summary(self) -> str:
        if self.strength == 1:
            return f"Enrolled from {self.clips} clips."
        used = f"They count for {self.strength:.0%}" if self.strength else "They are not used"
        return f"The {self.clips} clips to enrol from seem to show much the same emotion. {used}: add clips of others."


def enrolment_from(departures: Mapping[str, np.ndarray], allowed: Mapping[str, np.ndarray]) -> Enrolment:
    """`departures` has, by modality, each clip's mean scores less those that are typical of the training data."""
    clips = max(map(len, departures.values()), default=0)
    if clips < FEWEST_CLIPS:
        raise UserError(
            f"Enrolment needs at least {FEWEST_CLIPS} clips with a voice or a face, and has {clips}. "
            "Give about ten, of mixed emotions."
        )
    offsets, varieties = {}, []
    for name, rows in departures.items():
        if len(rows) >= FEWEST_CLIPS:
            rows = np.where(allowed[name], rows - rows[:, allowed[name]].mean(axis=1, keepdims=True), 0)
            between, common = rows.var(axis=0, ddof=1).sum(), rows.mean(axis=0)
            varieties.append(between / max(between + common @ common, 1e-12))
            offsets[name] = common * len(rows) / (len(rows) + _TYPICAL_CLIPS)
    strength = float(np.interp(np.mean(varieties), _VARIETY, (0, 1)))
    return Enrolment(clips, strength, {name: strength * offset for name, offset in offsets.items()})
