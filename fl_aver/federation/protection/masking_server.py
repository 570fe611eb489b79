"""The server's side of a masked sum. `masking_client.py` tells the stages."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fl_aver.federation.flower.records import Payload
from fl_aver.federation.link import Absences, Link, Member, NoQuorum, Question
from fl_aver.federation.protection import masks
from fl_aver.federation.protection.fixed_point import Layout, format_for
from fl_aver.federation.protection.masking_client import ENVELOPES, NO_KEYS
from fl_aver.federation.protection.masks import ENVELOPE_BYTES, SECRET_BYTES, from_rows
from fl_aver.federation.protection.summands import RATIOS, from_sum
from fl_aver.federation.updates import checked


class Sum(NamedTuple):
    members: Sequence[Member]
    # As if from one client that held all their data.
    reply: Payload
    bytes_each: int


@dataclass
class MaskedSum:
    """One attempt at a sum for which `clients` were drawn. It needs `threshold` terms."""

    link: Link
    question: Question
    clients: int
    threshold: int
    # Whether the total weight must be hidden even if all of them answer.
    hides_weight: bool
    _absences: Absences = field(default_factory=Absences)

    def __post_init__(self) -> None:
        self._kind = self.question.fields["kind"]
        # Seats stand in for node ids, which may change when a federation is restarted.
        self._seats = {member: seat for seat, member in enumerate(self.link.members, 2)}

    def run(self, members: Sequence[Member]) -> Sum:
        while True:
            keys = self._keys(members)
            members = list(keys)
            blinded = self._kind in RATIOS and (self.hides_weight or len(members) < self.clients)
            envelopes = self._envelopes(keys, blinded)
            if len(envelopes) == len(members) and (vector := self._vector(envelopes)):
                break
            # Nobody takes off the masks that the others shared with a client that has left.
            self._require(members := [member for member in members if member not in self._absences.reasons])
        words, layout = vector
        masks.apply_masks(words, added=(), subtracted=self._seeds(members))
        try:
            if words[-1]:
                raise ValueError("its masks do not cancel")
            reply = from_sum(self._kind, format_for(self._kind).decode(words, layout), blinded)
        except (KeyError, ValueError, IndexError, OverflowError) as error:
            raise self.link.no_quorum("a client has spoiled the masked sum") from error
        return Sum(members, reply, words.nbytes + SECRET_BYTES + len(members) * (ENVELOPE_BYTES + SECRET_BYTES))

    def _keys(self, members: Sequence[Member]) -> dict[Member, np.ndarray]:
        def read(member: Member, reply: Payload) -> tuple[Member, np.ndarray, set[int]]:
            return member, _rows(reply, "key", 1, SECRET_BYTES), set(reply.fields["fellows"] or ())

        answers = list(self._stage("keys", members, read, {"clients": self.clients, "threshold": self.threshold}))
        keys = {member: key for member, key, _ in answers}
        self._require(list(keys))
        # Clients unmask no sum that differs by some client's term from one that they have unmasked before.
        for fellows in [fellows for _, _, fellows in answers if fellows]:
            keys = {member: key for member, key in keys.items() if self._seats[member] in fellows}
            if missing := fellows - {self._seats[member] for member in keys}:
                needs = "the same clients as the one before it, or the difference would expose one"
                raise self._no_quorum(needs, may_recover=missing <= {self._seats[m] for m in self._may_return()})
        return keys

    def _envelopes(self, keys: Mapping[Member, np.ndarray], blinded: bool) -> dict[Member, np.ndarray]:
        def read(member: Member, reply: Payload) -> tuple[Member, np.ndarray]:
            return member, _rows(reply, "envelopes", len(keys), ENVELOPE_BYTES)

        fields = {"seats": [self._seats[member] for member in keys], "blinded": blinded}
        return dict(self._stage("shares", list(keys), read, fields, {"keys": np.concatenate(list(keys.values()))}))

    def _vector(self, envelopes: Mapping[Member, np.ndarray]) -> tuple[np.ndarray, Layout] | None:
        """The sum of the masked vectors, if all have come. Clients alone may know the layout, so most decide it."""
        form = format_for(self._kind)
        layouts: dict[Member, tuple[tuple[str, tuple[int, ...]], ...]] = {}

        def read(member: Member, reply: Payload) -> np.ndarray:
            layout = {name: tuple(map(int, shape)) for name, shape in reply.fields["layout"].items()}
            like = {"vector": np.broadcast_to(np.zeros(1, form.word), form.length(layout))}
            words = checked(reply.tensors, like)["vector"]
            layouts[member] = tuple(layout.items())
            return words

        personal = {}
        for member, addressed in zip(envelopes, np.stack(list(envelopes.values()), axis=1), strict=True):
            personal[member] = Payload(
                self.question.personal.get(member, Payload({}, {})).fields, {ENVELOPES: addressed}
            )
        total = None
        for words in self._stage("vector", list(envelopes), read, {}, self.question.tensors, personal):
            # A sum of unlike vectors is thrown away below.
            total = words.copy() if total is None or len(total) != len(words) else np.add(total, words, out=total)
        if total is None:
            return None
        ((usual, count),) = Counter(layouts.values()).most_common(1)
        odd = [member for member, layout in layouts.items() if layout != usual]
        self._absences.reasons |= dict.fromkeys(odd, "it sent other tensors than the other clients")
        return (total, dict(usual)) if count == len(envelopes) else None

    def _seeds(self, members: Sequence[Member]) -> list[bytes]:
        def read(member: Member, reply: Payload) -> tuple[Member, list[bytes]]:
            return member, from_rows(_rows(reply, "shares", len(members), SECRET_BYTES))

        shares = dict(self._stage("unmask", members, read, {}))
        self._require(list(shares))
        return masks.recover({members.index(member): shares[member] for member in list(shares)[: self.threshold]})

    def _stage[T](
        self, stage: str, members: Sequence[Member], read: Callable[[Member, Payload], T], fields: Any, *more: Any
    ) -> Iterator[T]:
        question = Question(self.question.action, {**self.question.fields, **fields, "stage": stage}, *more)
        return self.link.replies(question, members, read, self._absences)

    def _require(self, members: Sequence[Member]) -> None:
        if len(members) < self.threshold:
            may_recover = len(members) + len(self._may_return()) >= self.threshold
            raise self._no_quorum(f"{self.threshold} of {self.clients} clients", may_recover)

    def _may_return(self) -> set[Member]:
        restarted = {member for member, reason in self._absences.reasons.items() if reason == NO_KEYS}
        return self._absences.unreachable | restarted

    def _no_quorum(self, needs: str, may_recover: bool) -> NoQuorum:
        return self.link.no_quorum(f"a masked sum needs {needs} ({self._absences})", may_recover)


def _rows(reply: Payload, name: str, count: int, width: int) -> np.ndarray:
    return checked(reply.tensors, like={name: np.zeros((count, width), np.uint8)})[name]
