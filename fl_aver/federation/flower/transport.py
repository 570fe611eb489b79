"""What a transport of our own needs from Flower: the bytes of a message, its id, and a Grid's formalities."""

import secrets
from collections.abc import Iterable, Sequence

from flwr.app import Error, Message, RecordDict
from flwr.common.constant import ErrorCode
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.serverapp import Grid
from flwr.supercore.run import Run


def to_bytes(message: Message) -> bytes:
    return message_to_proto(message).SerializeToString()


def from_bytes(data: bytes) -> Message:
    return message_from_proto(ProtoMessage.FromString(data))


def set_id(message: Message, message_id: str) -> None:
    """Replies name their message by it. Flower leaves it to its SuperLink, and has no setter."""
    vars(message.metadata)["_message_id"] = message_id


def error_reply(message: Message, reason: str, absent: bool = False) -> Message:
    code = ErrorCode.NODE_UNAVAILABLE if absent else ErrorCode.CLIENT_APP_RAISED_EXCEPTION
    return Message(Error(code, reason), reply_to=message)


def is_absent(reply: Message) -> bool:
    return reply.has_error() and reply.error.code == ErrorCode.NODE_UNAVAILABLE


class SingleRunGrid(Grid):
    """What every Grid must have beside `send_and_receive` and `get_node_ids`."""

    def __init__(self) -> None:
        self._run = Run.create_empty(run_id=1)
        # By id, the pushed messages whose replies have not been pulled.
        self._awaited: dict[str, Message] = {}

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        pushed = {secrets.token_hex(16): message for message in messages}
        for message_id, message in pushed.items():
            set_id(message, message_id)
        self._awaited |= pushed
        return list(pushed)

    def pull_messages(
        self, reply_to_message_ids: Iterable[str] | None = None, *, message_ids: Iterable[str] | None = None
    ) -> list[Message]:
        """Without ids, the replies to all messages. `message_ids` is Flower's older name for the argument."""
        asked = message_ids if reply_to_message_ids is None else reply_to_message_ids
        return self._collect([each for each in (self._awaited if asked is None else asked) if each in self._awaited])

    def _collect(self, message_ids: Sequence[str]) -> list[Message]:
        """The replies that are ready. Unless a grid sends a message when it is pushed, it is sent here."""
        return list(self.send_and_receive([self._awaited.pop(each) for each in message_ids]))

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)
