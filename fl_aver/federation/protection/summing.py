"""What the protected cohorts have in common: they ask for sums, and learn nothing else of a client."""

import math
from collections.abc import Sequence
from time import perf_counter
from typing import Any

import numpy as np

from fl_aver.federation.flower.records import Payload
from fl_aver.federation.link import Member
from fl_aver.federation.protection.fixed_point import Layout
from fl_aver.federation.protection.masking_server import CONTRIBUTE, MaskedSum, Sum
from fl_aver.federation.protection.secure import check_masking
from fl_aver.federation.round import FederatedCohort
from fl_aver.federation.updates import checked
from fl_aver.settings import plain
from fl_aver.tensors import Tensors
from fl_aver.training.plan import Step
from fl_aver.training.store import Record


class SummingCohort(FederatedCohort):
    def threshold(self, clients: int) -> int:
        """The fewest terms of a masked sum. A majority, so that no two sums can be unmasked from one set of masks."""
        return max(math.ceil(self.job.federation.quorum * clients - 1e-9), clients // 2 + 1)

    def can_sum(self, step: Step, members: Sequence[Member]) -> bool:
        """False if too many of `members` simulate a drop-out."""
        present = sum(member in members for member in self.chosen(step))
        return present >= (self.threshold(len(members)) if self.job.privacy.masks else 1)

    def check_size(self, otherwise: str) -> None:
        for step in (Step(number=1), Step(number=1, round=int(self.job.training.branch.descends))):
            check_masking(len(self.sampled(step)), otherwise)

    def total(
        self,
        kind: str,
        step: Step,
        tensors: Tensors,
        layout: Layout | None,
        members: Sequence[Member] | None = None,
        **fields: Any,
    ) -> tuple[Tensors, list[Record]]:
        """The sum of the clients' contributions, in float64. Their records hold the server's time for the whole sum."""
        asked, chosen = members or self.sampled(step), self.chosen(step)
        absent = [member for member in asked if member not in chosen]
        question = {"kind": kind, "step": plain(step), **fields}

        def attempt() -> Sum:
            if self.job.privacy.masks:
                return MaskedSum(self.link, asked, absent, self.threshold(len(asked)), question, tensors, layout).run()
            return self._open_sum(chosen, question, tensors, layout or {})

        start = perf_counter()
        found = self.link.patiently(attempt)
        seconds = perf_counter() - start
        return found.tensors, [Record(m.name, step.round, seconds, bytes_sent=found.bytes_each) for m in found.members]

    def _open_sum(self, members: Sequence[Member], question: dict[str, Any], tensors: Tensors, layout: Layout) -> Sum:
        like = {name: np.zeros(shape, np.float32) for name, shape in layout.items()}
        totals, answered = {name: np.zeros(shape) for name, shape in layout.items()}, []

        def read(member: Member, reply: Payload) -> tuple[Member, Tensors]:
            return member, checked(reply.tensors, like)

        for member, term in self.link.ask(CONTRIBUTE, members, read, question, tensors):
            answered.append(member)
            for name, array in term.items():
                totals[name] += array
        return Sum(totals, answered, sum(array.nbytes for array in like.values()))
