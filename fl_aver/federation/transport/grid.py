"""The Grid through which a ServerApp reaches real sites."""

import math
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, wait
from typing import Protocol

from flwr.app import Message

from fl_aver.federation.flower.records import assume_identity
from fl_aver.federation.flower.transport import SingleRunGrid, error_reply

_LOOK_SECONDS = 0.5


class Carrier(Protocol):
    """What takes messages to the sites, such as `server.Server`."""

    def is_revoked(self, site: str) -> bool: ...

    def is_connected(self, site: str) -> bool: ...

    def post(self, site: str, message: Message) -> Future[Message]:
        """The reply to come. Cancelling it withdraws the message."""


class RemoteGrid(SingleRunGrid):
    """Its sites are fixed, and one that is down keeps its place among them."""

    def __init__(self, carrier: Carrier, sites: Sequence[str]) -> None:
        super().__init__()
        assume_identity()
        self.carrier = carrier
        # By node. Flower keeps node 1 for the server.
        self.sites = dict(enumerate(sites, 2))
        self._replies: dict[str, Future[Message]] = {}

    def get_node_ids(self) -> list[int]:
        return list(self.sites)

    def absence(self, site: str) -> str | None:
        """Why no reply is to be waited for, if so."""
        if self.carrier.is_revoked(site):
            return "it was revoked"
        return None if self.carrier.is_connected(site) else "it is not connected"

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = super().push_messages(messages)
        for each in ids:
            message = self._awaited[each]
            self._replies[each] = self.carrier.post(self.sites[message.metadata.dst_node_id], message)
        return ids

    def _collect(self, message_ids: Sequence[str]) -> list[Message]:
        """Each site's reply, or an error if the site has gone. There is none from a site that is at work."""
        replies = []
        for message_id in message_ids:
            message, reply = self._awaited[message_id], self._replies[message_id]
            reason = self.absence(self.sites[message.metadata.dst_node_id])
            if reason or reply.done():
                replies.append(error_reply(message, str(reason), absent=True) if reply.cancel() else reply.result())
                del self._awaited[message_id], self._replies[message_id]
        return replies

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        ids = self.push_messages(messages)
        replies: list[Message] = []
        try:
            while True:
                replies += self.pull_messages(ids)
                ids = [each for each in ids if each in self._awaited]
                if not ids or time.monotonic() >= deadline:
                    return replies
                wait([self._replies[each] for each in ids], _LOOK_SECONDS)
        finally:
            for each in self._awaited.keys() & ids:
                del self._awaited[each]
                self._replies.pop(each).cancel()
