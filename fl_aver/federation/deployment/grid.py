"""The Grid through which a ServerApp reaches real sites."""

import math
import secrets
import time
from collections.abc import Iterable

from flwr.app import Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.proto.node_pb2 import NodeInfo
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fl_aver.federation.deployment.link_state import Mailboxes

# A message is withdrawn when its sender stops waiting, so Flower's own expiry must never come first.
_NEVER_SECONDS = 365 * 24 * 3600
_LOOK_SECONDS = 0.5


class LinkGrid(Grid):
    def __init__(self, mailboxes: Mailboxes) -> None:
        self._mailboxes = mailboxes
        self._sent: dict[str, Message] = {}

    def set_run(self, run: Run) -> None:
        raise TypeError("This grid holds one run, which it makes itself.")

    @property
    def run(self) -> Run:
        return self._mailboxes.get_run_info(run_ids=[self._mailboxes.run_id])[0]

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return [node.node_id for node in self.get_nodes()]

    def get_nodes(self) -> list[NodeInfo]:
        """The connected sites, each under the name that it was invited with."""
        online = self._mailboxes.online()
        return [node for node in self._mailboxes.members() if node.node_id in online]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(message_id := secrets.token_hex(32))
            message.metadata.__dict__.update(
                _message_id=message_id,
                _run_id=self._mailboxes.run_id,
                _src_node_id=SUPERLINK_NODE_ID,
                _ttl=_NEVER_SECONDS,
            )
            self._sent[message_id] = message
        self._mailboxes.post(self._sent[message_id] for message_id in ids)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        self._mailboxes.members()  # Drops the sites that have been revoked meanwhile.
        replies = self._mailboxes.replies_to(self._sent[each] for each in message_ids)
        self._withdraw({reply.metadata.reply_to_message_id for reply in replies})
        return replies

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        awaited = set(self.push_messages(messages))
        replies: list[Message] = []
        try:
            with self._mailboxes.lock:
                while True:
                    replies += self.pull_messages(awaited)
                    awaited.intersection_update(self._sent)
                    if not awaited or time.monotonic() >= deadline:
                        return replies
                    # A look goes through all sites, so there is not one after every reply.
                    self._mailboxes.wait_for_replies(awaited, _LOOK_SECONDS)
        finally:
            self._withdraw(awaited)

    def _withdraw(self, message_ids: set[str]) -> None:
        self._mailboxes.delete_messages(message_ids)
        for message_id in message_ids:
            self._sent.pop(message_id, None)
