"""A Flower grid that calls the ClientApp in this process."""

import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid
from flwr.supercore.run import Run

from fl_aver.federation.client_app import client_app
from fl_aver.federation.lanes import Lanes, lanes_for
from fl_aver.federation.wire import fields_of
from fl_aver.training.client import Client

# Flower keeps node 1 for the server.
FIRST_NODE = 2


class InProcessGrid(Grid):
    """A few clients answer at a time, so only a few replies are in memory. Their errors are raised as they are."""

    def __init__(self, clients: Sequence[Client]) -> None:
        self.clients = dict(enumerate(clients, FIRST_NODE))
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in self.clients}
        self._app = client_app(lambda context: self.clients[context.node_id])
        self._run = Run.create_empty(run_id=1)
        self._pushed: dict[str, Message] = {}
        self._lanes = Lanes()

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        sent = list(messages)
        calls = [partial(self._app, message, self.contexts[message.metadata.dst_node_id]) for message in sent]
        return self._lanes.run(calls, self._lanes_for(sent))

    def _lanes_for(self, messages: Sequence[Message]) -> int:
        nodes = {message.metadata.dst_node_id for message in messages}
        # A client answers one message at a time, and only a job says how many threads it will use.
        parallel = 1 < len(nodes) == len(messages) and "fields" in messages[0].content
        if not (job := parallel and fields_of(messages[0]).get("job")):
            return 1
        return lanes_for(len(nodes), job["training"]["threads"], self.clients[min(nodes)].workspace.device)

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
