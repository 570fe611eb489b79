"""Turns replies that could trip the server up into errors, which a round's quorum then deals with."""

from collections import Counter
from collections.abc import Hashable, Sequence

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode

from fl_aver.federation.deployment.wire import printable
from fl_aver.federation.flower.records import unpack


def screened(replies: Sequence[Message], action: str) -> list[Message]:
    layouts = [_layout(reply) for reply in replies]
    counts = Counter(layout for layout in layouts if layout is not None)
    kept = []
    for reply, layout in zip(replies, layouts, strict=True):
        if reply.has_error():
            reply = _error(reply, reply.error.code, printable(reply.error.reason))
        elif layout is None:
            reply = _error(reply, ErrorCode.UNKNOWN, "its reply is malformed")
        elif action == "query.statistics" and counts[layout] < max(counts.values()):
            # The server has no data from which it could know these shapes, so the majority decides.
            reply = _error(reply, ErrorCode.UNKNOWN, "its statistics have other shapes than the other sites'")
        kept.append(reply)
    return kept


def _layout(reply: Message) -> Hashable:
    try:
        fields, tensors = unpack(reply)
        layout = frozenset((name, array.dtype.name, array.shape) for name, array in tensors.items())
    except Exception:  # NumPy's reader fails on foreign bytes in many ways, from TokenError to MemoryError.
        return None
    return layout if isinstance(fields, dict) else None


def _error(reply: Message, code: int, reason: str) -> Message:
    return Message(error=Error(code, reason), metadata=reply.metadata)  # type: ignore[call-overload]
