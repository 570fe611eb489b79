"""The door through which every message enters a site, and every reply leaves it."""

import json
import secrets
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from flwr.app import ArrayRecord, Context, Message, RecordDict

from fl_aver.deploy.rules import Rules
from fl_aver.deploy.site import Site
from fl_aver.deploy.status import sole_use
from fl_aver.deploy.terms import CONCLUDE, DISMISS, ENROL, TERMS_RECORD
from fl_aver.errors import describe_failure
from fl_aver.federation.client_app import client_app
from fl_aver.federation.flower.records import assume_identity, fields_of, pack
from fl_aver.federation.flower.transport import error_reply
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.transport.client import Connection
from fl_aver.federation.transport.credentials import Invitation, write_private
from fl_aver.federation.transport.protocol import printable
from fl_aver.progress import console
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import using_cache

_FAILED = "It could not answer. The reason stays at the site, in the output of its `fl-aver client join`."


def join(invitation: Invitation, own: Study, rules: Rules, folder: Path, stay: bool = False) -> None:
    """Takes part in one study, or with `stay` in every one."""
    with opened_site(invitation.site, own, rules, folder) as site:
        connection = Connection(invitation, site.installation, console.print)
        connection.serve(site_app(site, folder / "sent.jsonl", dismiss=(lambda: None) if stay else connection.stop))


@contextmanager
def opened_site(name: str, own: Study, rules: Rules, folder: Path) -> Iterator[Site]:
    """Of `own`, only the settings of this machine count."""
    folder.mkdir(parents=True, exist_ok=True)
    if all(path.name == "site.yaml" for path in folder.iterdir()):
        folder.chmod(0o700)
    with (
        sole_use(folder, f"Another site is running in {folder}. Stop it, or give this one its own --folder."),
        using_cache(own.cache_dir.expanduser().resolve(), own.cache_limit_gb),
    ):
        if not (folder / "secret").exists():
            write_private(folder / "secret", secrets.token_hex(32))
        yield Site(name, own, rules, folder, (folder / "secret").read_text(encoding="utf-8"))


def site_app(
    site: Site, log: Path, dismiss: Callable[[], None], state: RecordDict | None = None
) -> Callable[[Message], Message]:
    """`state` holds the keys of a masked sum from one message to the next."""
    assume_identity()
    state = RecordDict() if state is None else state

    def reply_to(message: Message) -> Message:
        terms = json.loads(str(message.content.config_records[TERMS_RECORD]["json"]))
        del message.content[TERMS_RECORD]
        action, fields = message.metadata.message_type, fields_of(message)
        if action == ENROL:
            return Message(pack(site.enrol(terms)), reply_to=message)
        if action == CONCLUDE:
            return Message(pack(site.conclude(terms, fields)), reply_to=message)
        if action == DISMISS:
            dismiss()
            return Message(pack({}), reply_to=message)
        client = site.client_for(terms, fields["job"])
        context = Context(message.metadata.run_id, message.metadata.dst_node_id, {}, state, {})
        return client_app(lambda _context: client, site.safeguards)(message, context)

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
    return error_reply(message, reason)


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
