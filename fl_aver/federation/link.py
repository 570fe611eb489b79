"""The server's line to the clients of one job: replies in client order, refusals with their reason, and a quorum."""

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import Payload, pack, unpack
from fl_aver.federation.flower.transport import is_absent
from fl_aver.federation.job import Job
from fl_aver.federation.updates import Refused
from fl_aver.progress import console
from fl_aver.settings import plain
from fl_aver.tensors import Tensors

RETRY_SECONDS = 2.0


@dataclass(frozen=True)
class Member:
    node: int
    name: str
    fingerprint: str = ""
    # Whether it has training data of this job's modality. Those that have none still get the model.
    trains: bool = False
    validates: bool = False


class NoQuorum(UserError):
    def __init__(self, message: str, may_recover: bool = False) -> None:
        super().__init__(message)
        self.may_recover = may_recover


@dataclass
class Absences:
    """The clients that were left out of an attempt, and why."""

    reasons: dict[Member, str] = field(default_factory=dict)
    # Those that might answer later. A client that answers with an error of its own would only give it again.
    unreachable: set[Member] = field(default_factory=set)

    def __str__(self) -> str:
        return "; ".join(f"client {member.name}: {reason}" for member, reason in list(self.reasons.items())[:3])


@dataclass(frozen=True)
class Question:
    action: str
    fields: Mapping[str, Any] = field(default_factory=dict)
    tensors: Tensors = field(default_factory=dict)
    # What single clients are told besides.
    personal: Mapping[Member, Payload] = field(default_factory=dict)


@dataclass(frozen=True)
class Link:
    grid: Grid
    job: Job
    members: Sequence[Member]

    def ask[T](
        self,
        question: Question,
        members: Sequence[Member],
        read: Callable[[Member, Payload], T],
        quorum: float | None = None,
    ) -> Iterator[T]:
        """As `replies`, but raises at the end if too few were usable."""
        absences = Absences()
        yield from self.replies(question, members, read, absences)
        needed = math.ceil((self.job.federation.quorum if quorum is None else quorum) * len(members) - 1e-9)
        if (usable := len(members) - len(absences.reasons)) < needed:
            lack = f"{usable} of {len(members)} clients answered usably, and {needed} must ({absences})"
            raise self.no_quorum(lack, may_recover=usable + len(absences.unreachable) >= needed)

    def replies[T](
        self, question: Question, members: Sequence[Member], read: Callable[[Member, Payload], T], absences: Absences
    ) -> Iterator[T]:
        """Yields what `read` makes of each reply, one at a time. Those that fail or are refused go to `absences`."""
        replies = self.grid.send_and_receive(self._messages(question, members), timeout=self.job.federation.timeout)
        for member, reply in _in_order(members, replies):
            try:
                if reply is None or reply.has_error():
                    if reply is None or is_absent(reply):
                        absences.unreachable.add(member)
                    raise Refused("it did not answer" if reply is None else str(reply.error.reason))
                value = _read(read, member, reply)
            except Refused as reason:
                absences.reasons[member] = str(reason)
                console.print(f"Left out client {member.name}: {reason}")
            else:
                del reply
                yield value

    def _messages(self, question: Question, members: Sequence[Member]) -> list[Message]:
        common = {"job": plain(self.job), **question.fields}
        # Clients that are told the same share one record.
        shared = cache(lambda own: pack(common | json.loads(own), question.tensors))

        def content(member: Member) -> RecordDict:
            if (own := question.personal.get(member)) is None:
                return shared("{}")
            if own.tensors:
                return pack(common | own.fields, question.tensors | own.tensors)
            return shared(json.dumps(own.fields))

        return [Message(content(member), member.node, question.action) for member in members]

    def no_quorum(self, lack: str, may_recover: bool = False) -> NoQuorum:
        return NoQuorum(f"No quorum for {self.job.training.name}: {lack}. Finished rounds are kept.", may_recover)

    def patiently[T](self, attempt: Callable[[], T]) -> T:
        """Tries again, for a bounded time, while clients that are out of reach could still make a quorum."""
        deadline, pause = None, RETRY_SECONDS
        while True:
            try:
                return attempt()
            except NoQuorum as failure:
                deadline = deadline or time.monotonic() + self.job.federation.patience
                if not failure.may_recover or time.monotonic() >= deadline:
                    raise
            time.sleep(min(pause, max(deadline - time.monotonic(), 0)))
            # Each attempt makes the clients that are up repeat their work.
            pause = min(2 * pause, 15 * RETRY_SECONDS)


def _read[T](read: Callable[[Member, Payload], T], member: Member, reply: Message) -> T:
    try:
        return read(member, unpack(reply))
    except (KeyError, TypeError, ValueError, AttributeError, EOFError) as error:
        raise Refused("its reply is malformed") from error


def _in_order(members: Sequence[Member], replies: Iterable[Message]) -> Iterator[tuple[Member, Message | None]]:
    """Holds back only the replies that come early."""
    arriving = iter(replies)
    early: dict[int, Message] = {}
    for member in members:
        while member.node not in early and (reply := next(arriving, None)) is not None:
            early[reply.metadata.src_node_id] = reply
        yield member, early.pop(member.node, None)
