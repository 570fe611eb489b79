"""What a transport of our own needs from Flower: the bytes of a message, its id, and a Grid's formalities."""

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
    """The methods that every Grid must have, and that carry nothing."""

    _run = Run.create_empty(run_id=1)

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self, content: RecordDict, message_type: str, dst_node_id: int, group_id: str, ttl: float | None = None
    ) -> Message:
        return Message(content, dst_node_id, message_type, group_id=group_id, ttl=ttl)
