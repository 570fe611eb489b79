"""The server's line to the clients of one job: replies in client order, refusals with their reason, and a quorum."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from flwr.app import Message
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import Payload, pack, unpack
from fl_aver.federation.job import Job
from fl_aver.federation.updates import Refused
from fl_aver.progress import console
from fl_aver.settings import plain
from fl_aver.tensors import Tensors

T = TypeVar("T")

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


@dataclass(frozen=True)
class Link:
    grid: Grid
    job: Job
    members: Sequence[Member]

    def ask(
        self,
        action: str,
        members: Sequence[Member],
        read: Callable[[Member, Payload], T],
        fields: Mapping[str, Any] | None = None,
        tensors: Tensors | None = None,
        quorum: float | None = None,
    ) -> Iterator[T]:
        """Yields what `read` makes of each reply, one at a time, and raises at the end if too few were usable."""
        content = pack({"job": plain(self.job), **(fields or {})}, tensors)
        messages = [Message(content, member.node, action) for member in members]
        replies = self.grid.send_and_receive(messages, timeout=self.job.federation.timeout)
        problems, unreachable = [], 0
        for member, reply in _in_order(members, replies):
            try:
                if reply is None or reply.has_error():
                    # A client that answers with an error of its own would only give it again.
                    unreachable += reply is None or reply.error.code == ErrorCode.NODE_UNAVAILABLE
                    raise Refused("it did not answer" if reply is None else str(reply.error.reason))
                value = _read(read, member, reply)
            except Refused as reason:
                problems.append(f"client {member.name}: {reason}")
                console.print(f"Left out {problems[-1]}")
            else:
                del reply
                yield value
        needed = math.ceil((self.job.federation.quorum if quorum is None else quorum) * len(members) - 1e-9)
        if (usable := len(members) - len(problems)) < needed:
            raise NoQuorum(
                f"No quorum for {self.job.training.name}: {usable} of {len(members)} clients answered usably, and "
                f"{needed} must ({'; '.join(problems[:3])}). Finished rounds are kept.",
                may_recover=usable + unreachable >= needed,
            )

    def patiently(self, attempt: Callable[[], T]) -> T:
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


def _read(read: Callable[[Member, Payload], T], member: Member, reply: Message) -> T:
    try:
        return read(member, unpack(reply))
    except (KeyError, TypeError, ValueError, EOFError) as error:
        raise Refused("its reply is malformed") from error


def _in_order(members: Sequence[Member], replies: Iterable[Message]) -> Iterator[tuple[Member, Message | None]]:
    """Holds back only the replies that come early."""
    arriving = iter(replies)
    early: dict[int, Message] = {}
    for member in members:
        while member.node not in early and (reply := next(arriving, None)) is not None:
            early[reply.metadata.src_node_id] = reply
        yield member, early.pop(member.node, None)
