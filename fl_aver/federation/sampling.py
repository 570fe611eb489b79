"""Who is asked in a step, and who answered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from fl_aver.federation.job import Job
from fl_aver.federation.link import Member
from fl_aver.hashing import random_stream
from fl_aver.training.plan import Step
from fl_aver.training.store import Record


@dataclass
class Sample:
    """The clients of a step, and the records of those whose answers were used."""

    step: Step
    drawn: Sequence[Member]
    # Those of them that do not simulate a drop-out.
    present: Sequence[Member]
    # Whether it was drawn from more clients than that.
    is_part: bool
    records: dict[str, Record] = field(default_factory=dict)

    def only(self, keep: Callable[[Member], bool]) -> Sample:
        return Sample(self.step, list(filter(keep, self.drawn)), list(filter(keep, self.present)), self.is_part)

    def note(self, member: Member, seconds: float, size: int) -> None:
        record = self.records.setdefault(member.name, Record(member.name, self.step.round, 0.0))
        record.seconds += seconds
        record.bytes_sent += size

    def history(self) -> list[Record]:
        absent = [member.name for member in self.present if member.name not in self.records]
        return [*self.records.values(), *(Record(name, self.step.round, 0.0, left_out=True) for name in absent)]


def draw(job: Job, members: Sequence[Member], step: Step) -> Sample:
    """Everyone gives statistics; a seeded sample trains in a round."""
    if not step.round:
        return Sample(step, members, members, is_part=False)
    random = random_stream("sampling", job.training.seed, job.training.fold, step.round)
    count = max(int(job.federation.fraction * len(members) + 1e-9), 1)
    drawn = [members[index] for index in np.sort(random.choice(len(members), count, replace=False)).tolist()]
    stays = random.random(count) >= job.federation.dropout
    return Sample(step, drawn, [m for m, stay in zip(drawn, stays, strict=True) if stay], count < len(members))
