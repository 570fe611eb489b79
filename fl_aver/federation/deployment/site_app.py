"""The door through which every message enters a site, and every reply leaves it."""

import json
import traceback
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Protocol

from flwr.app import ArrayRecord, Context, Error, Message, RecordDict
from flwr.common.constant import ErrorCode

from fl_aver.errors import describe_failure
from fl_aver.federation.client_app import client_app
from fl_aver.federation.deployment.wire import CONCLUDE, DISMISS, ENROL, TERMS_RECORD, printable
from fl_aver.federation.flower.records import assume_identity, fields_of, pack
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.progress import console
from fl_aver.training.client import Client

_FAILED = "It could not answer. The reason stays at the site, in the output of its `fl-aver client join`."


class Declined(Withheld):
    """The coordinator gets the reason, so that holds nothing of the site's data. `at_home` is for the site alone."""

    def __init__(self, reason: str, at_home: str = "") -> None:
        super().__init__(reason)
        self.at_home = at_home


class Host(Protocol):
    """What decides for a site. `terms` and `job` are the coordinator's JSON, not yet checked."""

    safeguards: Safeguards

    def enrol(self, terms: Any) -> dict[str, Any]: ...

    def client_for(self, terms: Any, job: Any) -> Client: ...

    def conclude(self, terms: Any, fields: dict[str, Any]) -> dict[str, Any]: ...

    def dismiss(self) -> None: ...


def site_app(host: Host, log: Path) -> Callable[[Message], Message]:
    assume_identity()
    state = RecordDict()

    def reply_to(message: Message) -> Message:
        terms = json.loads(str(message.content.config_records[TERMS_RECORD]["json"]))
        del message.content[TERMS_RECORD]
        action, fields = message.metadata.message_type, fields_of(message)
        if action == ENROL:
            return Message(pack(host.enrol(terms)), reply_to=message)
        if action == CONCLUDE:
            return Message(pack(host.conclude(terms, fields)), reply_to=message)
        if action == DISMISS:
            host.dismiss()
            return Message(pack({}), reply_to=message)
        client = host.client_for(terms, fields["job"])
        context = Context(message.metadata.run_id, message.metadata.dst_node_id, {}, state, {})
        return client_app(lambda _context: client, host.safeguards)(message, context)

    def answer(message: Message) -> Message:
        reply = _guarded(reply_to, message)
        with log.open("a", encoding="utf-8") as file:
            print(json.dumps(_entry(reply), default=lambda value: f"{len(value)} bytes"), file=file)
        return reply

    return answer


def _guarded(reply_to: Callable[[Message], Message], message: Message) -> Message:
    try:
        return reply_to(message)
    except Withheld as refusal:
        console.print(printable(f"Declined: {refusal} {getattr(refusal, 'at_home', '')}", most=2000))
        reason = str(refusal)
    except Exception as error:
        # Any other text may name a file or a speaker.
        told = describe_failure(error)
        console.print(*map(printable, (f"Error: {told}" if told else traceback.format_exc()).splitlines()), sep="\n")
        reason = _FAILED
    return Message(Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, reason), reply_to=message)


def _entry(reply: Message) -> dict[str, Any]:
    """All that a reply holds, with arrays as their types and shapes."""
    entry: dict[str, Any] = {"time": f"{datetime.now(UTC):%FT%TZ}", "answers": reply.metadata.message_type}
    if reply.has_error():
        return entry | {"error": reply.error.reason}
    for name, record in reply.content.items():
        if isinstance(record, ArrayRecord):
            entry[name] = {key: f"{array.dtype}{list(array.shape)}" for key, array in record.items()}
        else:
            entry[name] = dict(record)
    return entry
