"""The server's side of each step of a federated training."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fl_aver.federation.flower.records import Payload
from fl_aver.federation.link import Link, Member
from fl_aver.federation.updates import Update, checked, checked_count, checked_number, is_real, restore
from fl_aver.hashing import random_stream
from fl_aver.settings import plain
from fl_aver.tensors import Tensors
from fl_aver.training.loop import Learner
from fl_aver.training.plan import Step
from fl_aver.training.rounds import Validation
from fl_aver.training.store import Record


class FederatedCohort:
    def __init__(self, link: Link, learner: Learner) -> None:
        self.link, self.job = link, link.job
        self.parameters = set(learner.parameters)
        self._trainers = [member for member in link.members if member.trains]

    def sampled(self, step: Step) -> list[Member]:
        """Everyone gives statistics; a seeded sample trains in a round."""
        return [member for member, _ in self._draw(step)]

    def chosen(self, step: Step) -> list[Member]:
        """Those of the sample that do not simulate a drop-out."""
        return [member for member, stays in self._draw(step) if stays]

    def _draw(self, step: Step) -> list[tuple[Member, bool]]:
        members = self._trainers
        if not step.round:
            return [(member, True) for member in members]
        federation, training = self.job.federation, self.job.training
        random = random_stream("sampling", training.seed, training.fold, step.round)
        count = max(int(federation.fraction * len(members) + 1e-9), 1)
        sample = [members[index] for index in np.sort(random.choice(len(members), count, replace=False))]
        return list(zip(sample, random.random(count) >= federation.dropout, strict=True))

    def measure(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        totals, records = self.link.patiently(lambda: self.summed_statistics(step, weights))
        return totals, self._with_left_out(step, records)

    def train(self, step: Step, weights: Tensors, memory: Tensors) -> tuple[Tensors, Tensors, list[Record]]:
        if not self.chosen(step):
            return weights, memory, []
        change, records = self.link.patiently(lambda: self.combined_change(step, weights))
        if trainable := {name: array for name, array in change.items() if name in self.parameters}:
            trainable, memory = self.job.strategy.advance(step.round, trainable, memory)
        change |= trainable
        records = self._with_left_out(step, records)
        return {name: np.asarray(array + change[name]) for name, array in weights.items()}, memory, records

    def _with_left_out(self, step: Step, records: list[Record]) -> list[Record]:
        answered = {record.client for record in records}
        absent = [member.name for member in self.chosen(step) if member.name not in answered]
        return records + [Record(name, step.round, seconds=0.0, left_out=True) for name in absent]

    def validate(self, step: Step, weights: Tensors) -> dict[str, Validation]:
        def read(member: Member, reply: Payload) -> tuple[str, Validation]:
            loss, windows, correct, utterances = reply.fields["validation"]
            counts = checked_count(windows, 1), checked_count(correct), checked_count(utterances, 1)
            return member.name, Validation(checked_number(loss), *counts)

        # A stopping rule compares rounds, so it needs the same clients' data in each.
        asked = self.link.members if self.job.training.stopping.needs_validation else self.chosen(step)
        members = [member for member in asked if member.validates]
        return dict(self.link.ask("evaluate", members, read, _at(step), weights, quorum=0))

    def summed_statistics(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        totals: Tensors = {}
        records = []

        def read(member: Member, reply: Payload) -> tuple[Tensors, Record]:
            return checked(reply.tensors, like=totals or reply.tensors), _record(member, step, reply)

        for statistics, record in self.link.ask("query.statistics", self.chosen(step), read, _at(step), weights):
            totals = {name: np.asarray(totals.get(name, 0) + array) for name, array in statistics.items()}
            records.append(record)
        return totals, records

    def combined_change(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        records: list[Record] = []
        counters = {name: np.zeros_like(array) for name, array in weights.items() if not is_real(array)}

        def read(member: Member, reply: Payload) -> tuple[Update, Record]:
            update = Update(checked(restore(reply.tensors), like=weights), checked_count(reply.fields["examples"], 1))
            return update, _record(member, step, reply)

        def real_parts() -> Iterator[Update]:
            for update, record in self.link.ask("train", self.chosen(step), read, _at(step), weights):
                records.append(record)
                # Integer buffers count steps. An average would make them fractions, so the furthest client sets them.
                for name in counters:
                    counters[name] = np.maximum(counters[name], update.change.pop(name))
                yield update

        return self.job.strategy.combine(real_parts()) | counters, records


def _at(step: Step) -> dict[str, Any]:
    return {"step": plain(step)}


def _record(member: Member, step: Step, reply: Payload) -> Record:
    loss = checked_number(reply.fields["loss"]) if step.round else None
    size = sum(array.nbytes for array in reply.tensors.values())
    return Record(member.name, step.round, checked_number(reply.fields["seconds"]), loss, bytes_sent=size)
