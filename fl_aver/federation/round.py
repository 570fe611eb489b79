"""The server's side of a federated training, written once: sample, ask, check, combine, validate.

Privacy is two steps on the way. `masks` turns the clients' replies into their sum before anything is read, and
differential privacy asks for noisy sums, from which an `Estimator` works out what exact ones would have given.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from time import perf_counter

import numpy as np

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import Payload
from fl_aver.federation.link import Link, Member, Question
from fl_aver.federation.protection.differential import DifferentialPrivacy
from fl_aver.federation.protection.estimates import Estimator
from fl_aver.federation.protection.masking_server import MaskedSum
from fl_aver.federation.protection.secure import FEWEST_CLIENTS, check_masking
from fl_aver.federation.protection.summands import CONTRIBUTE, OPEN_ACTIONS
from fl_aver.federation.sampling import Sample, draw
from fl_aver.federation.strategies.sides import ServerRound
from fl_aver.federation.updates import (
    EXTRA,
    Refused,
    Update,
    checked,
    checked_count,
    checked_number,
    is_real,
    restore,
    weighted_mean,
)
from fl_aver.gpu_array import as_array
from fl_aver.settings import plain
from fl_aver.tensors import Tensors, under_prefix, with_prefix
from fl_aver.training.loop import Learner
from fl_aver.training.plan import Step
from fl_aver.training.rounds import Validation
from fl_aver.training.store import Record


class FederatedCohort:
    def __init__(self, link: Link, learner: Learner, host: int | None = None) -> None:
        """`host` is a node that may answer for all the clients of a round, with the mean of their updates."""
        self._host = None if host is None else Member(host, "host")
        self.link, self.job, self.privacy = link, link.job, link.job.privacy
        self._parameters = set(learner.parameters)
        self._trainers = [member for member in link.members if member.trains]
        self._sample, privacy = partial(draw, self.job, self._trainers), self.privacy
        self._estimator = Estimator(self.job, learner, privacy) if isinstance(privacy, DifferentialPrivacy) else None
        if privacy.masks:
            self._check_sizes()

    def measure(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        total = partial(self._total, sample := self._sample(step))
        totals = self._estimator.statistics(total, weights) if self._estimator else total("statistics", weights)[0]
        return totals, sample.history()

    def train(self, step: Step, weights: Tensors, memory: Tensors) -> tuple[Tensors, Tensors, list[Record]]:
        """`memory` holds the strategy's, and the last step in which each client's update was used."""
        sample = self._sample(step)
        if len(sample.present) < self._fewest(sample):
            return weights, memory, []
        used = memory.get("used", np.zeros(len(self._trainers), np.int64))
        parameters = {name: array for name, array in weights.items() if name in self._parameters}
        names, kept = [member.name for member in sample.present], under_prefix("strategy", memory)

        def begin() -> ServerRound:
            return ServerRound(step.round, parameters, deepcopy(kept), names, len(self._trainers), self.job.training)

        if self._estimator:
            change = self._estimator.change(partial(self._total, sample), weights, server := begin())
        else:
            change, server, sample = self.link.patiently(partial(self._aggregate, begin, sample, weights, used))
        used = np.where([member.name in sample.records for member in self._trainers], step.number, used)
        stepped = weights | {
            name: as_array(weights[name] + array, weights[name].dtype) for name, array in change.items()
        }
        return stepped, with_prefix("strategy", server.memory) | {"used": used}, sample.history()

    def validate(self, step: Step, weights: Tensors) -> dict[str, Validation]:
        def read(reply: Payload) -> Validation:
            loss, windows, correct, utterances = reply.fields["validation"]
            counts = checked_count(windows, 1), checked_count(correct), checked_count(utterances, 1)
            return Validation(checked_number(loss), *counts)

        # A stopping rule compares rounds, so it needs the same clients' data in each.
        everyone = Sample(step, self.link.members, self.link.members, is_part=False)
        sample = everyone if self.job.training.stopping.needs_validation else self._sample(step)
        sample = sample.only(lambda member: member.validates)
        if len(sample.present) < self._fewest(sample) or (self.privacy.masks and len(sample.drawn) < FEWEST_CLIENTS):
            return {}
        answers = self.link.patiently(lambda: list(self._ask(sample, "validation", weights, read, quorum=0)))
        return {name: validation for names, validation in answers for name in names}

    def _fewest(self, sample: Sample) -> int:
        quorum = 1 if self.job.federation.complete_statistics and not sample.step.round else self.job.federation.quorum
        return self.privacy.fewest(len(sample.drawn), quorum) if self.privacy.masks else 1

    def _check_sizes(self) -> None:
        training = self.job.training
        for step in (Step(number=1), Step(number=1, round=int(training.branch.descends))):
            check_masking(len(self._sample(step).drawn), self.privacy.without_masks)
        if training.stopping.needs_validation and sum(m.validates for m in self.link.members) < FEWEST_CLIENTS:
            raise UserError(
                f"Under secure aggregation the stopping rule needs {FEWEST_CLIENTS} clients with validation data. "
                "Raise split.validation, or use stopping.rule=epochs."
            )

    def _aggregate(
        self, begin: Callable[[], ServerRound], sample: Sample, weights: Tensors, used: np.ndarray
    ) -> tuple[Tensors, ServerRound, Sample]:
        """One attempt at a round's change."""
        strategy, server = self.job.strategy, begin()
        configs = strategy.configure(server)
        sample = replace(sample, present=[member for member in sample.present if member.name in configs], records={})
        if len(sample.present) < self._fewest(sample):
            return {}, server, sample
        sent = weights | with_prefix(EXTRA, strategy.broadcast(server))
        like = weights | with_prefix(EXTRA, strategy.expected_extra(server))
        counters = [name for name, array in weights.items() if not is_real(array)]
        moves: list[Update] = []

        def read(reply: Payload) -> Update:
            tensors, fields = checked(restore(reply.tensors), like), reply.fields
            metrics = {
                str(name): value for name, value in fields.get("metrics", {}).items() if np.isfinite(value).all()
            }
            metrics["loss"] = checked_number(fields["loss"])
            change = {name: tensors[name] for name in weights}
            return Update(change, checked_count(fields["examples"], 1), under_prefix(EXTRA, tensors), metrics)

        def one_by_one() -> Iterator[Update]:
            for names, update in self._ask(sample, "change", sent, read, personal):
                for name in names:
                    sample.records[name].loss = update.metrics["loss"]
                yield update._replace(clients=names)

        def updates() -> Iterator[Update]:
            for update in self._hosted(sample, weights) or one_by_one():
                if counters:
                    moves.append(Update({name: update.change.pop(name) for name in counters}, update.examples))
                yield update

        personal = {}
        if strategy.has_client_side or any(configs.values()):
            last = dict(zip(self._trainers, used.tolist(), strict=True))
            personal = {m: Payload({"config": configs[m.name], "used": last[m]}, {}) for m in sample.present}
        change = strategy.aggregate(server, updates())
        # No strategy sees an integer buffer, which it would turn into a fraction.
        return change | {name: np.rint(mean) for name, mean in weighted_mean(moves).change.items()}, server, sample

    def _hosted(self, sample: Sample, weights: Tensors) -> list[Update]:
        """The host's mean. There is none if any client's part is unusable: asking each then tells whose, and why."""
        if self._host is None:
            return []
        fields = {"step": plain(sample.step), "nodes": [member.node for member in sample.present]}
        question, size = Question("train.hosted", fields, weights), sum(array.nbytes for array in weights.values())
        (reply,) = self.link.ask(question, [self._host], lambda _, reply: reply)
        records, examples = {}, 0
        try:
            change = checked(reply.tensors, weights)
            for member, (loss, count, seconds) in zip(sample.present, reply.fields["reports"], strict=True):
                records[member.name] = Record(
                    member.name, sample.step.round, seconds, checked_number(loss), bytes_sent=size
                )
                examples += checked_count(count, 1)
        except Refused:
            return []
        sample.records |= records
        return [Update(change, examples, clients=tuple(records))]

    def _total(
        self, sample: Sample, kind: str, tensors: Tensors, like: Tensors | None = None
    ) -> tuple[Tensors, int, int]:
        """A sum over the clients, the number of its terms, and the fewest that it may have.

        Without `like`, the shapes are known to the clients alone.
        """

        def attempt() -> tuple[Tensors, int, int]:
            totals: Tensors = {}
            terms, fresh = 0, replace(sample, records=deepcopy(sample.records))

            def read(reply: Payload) -> Tensors:
                return checked(reply.tensors, like or totals or reply.tensors)

            for names, term in self._ask(fresh, kind, tensors, read):
                totals = {name: np.asarray(totals.get(name, 0) + array) for name, array in term.items()}
                terms += len(names)
            sample.records = fresh.records
            return totals, terms, self._fewest(sample)

        return self.link.patiently(attempt)

    def _ask[T](
        self,
        sample: Sample,
        kind: str,
        tensors: Tensors,
        read: Callable[[Payload], T],
        personal: dict[Member, Payload] | None = None,
        quorum: float | None = None,
    ) -> Iterator[tuple[tuple[str, ...], T]]:
        """Yields what `read` makes of each client's reply, with its name. Under masks: of their sum, with all names."""
        protects, start = self.privacy.protects, perf_counter()
        fields = {"step": plain(sample.step)} | ({"kind": kind} if protects else {})
        question = Question(CONTRIBUTE if protects else OPEN_ACTIONS[kind], fields, tensors, personal or {})
        if self.privacy.masks:
            # A total weight that lacked some client would give that client's away, beside one that does not.
            incomplete = sample.is_part or bool(sample.step.absent)
            summed = MaskedSum(self.link, question, len(sample.drawn), self._fewest(sample), incomplete)
            members, reply, size = summed.run(sample.present)
            try:
                value = read(reply)
            except Refused as reason:
                raise self.link.no_quorum(f"the clients' masked sum is unusable, as {reason}") from reason
            for member in members:
                sample.note(member, perf_counter() - start, size)
            yield tuple(member.name for member in members), value
            return

        def noted(member: Member, reply: Payload) -> tuple[tuple[str, ...], T]:
            # The time that a client takes tells how much data it has, so a protected one does not say.
            value, seconds = read(reply), perf_counter() - start if protects else reply.fields["seconds"]
            sample.note(member, checked_number(seconds), sum(array.nbytes for array in reply.tensors.values()))
            return (member.name,), value

        yield from self.link.ask(question, sample.present, noted, quorum)
