"""A Flower grid that calls the ClientApp in this process."""

import uuid
from collections.abc import Iterable, Iterator, Sequence

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fl_aver.federation.client_app import client_app
from fl_aver.training.client import Client

# Flower keeps node 1 for the server.
FIRST_NODE = 2


class InProcessGrid(Grid):
    """Clients answer when their reply is wanted, so only one reply is in memory. Their errors are raised as they are."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self.clients = dict(enumerate(clients, FIRST_NODE))
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in self.clients}
        self._app = client_app(lambda context: self.clients[context.node_id])
        self._run = Run.create_empty(run_id=1)
        self._pushed: dict[str, Message] = {}

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        for message in messages:
            yield self._app(message, self.contexts[message.metadata.dst_node_id])

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {uuid.uuid4().hex: message for message in messages}
        self._pushed |= pushed
        return list(pushed)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return list(self.send_and_receive([self._pushed.pop(message_id) for message_id in message_ids]))

    def get_node_ids(self) -> list[int]:
        return list(self.clients)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)
