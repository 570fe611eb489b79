"""The Grid of one real study. It adds the terms to each message, screens the replies, and keeps the status."""

import json
import time
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Message

from fl_aver.corpus.holdings import REFIT
from fl_aver.deploy.status import SiteState, Status, write_status
from fl_aver.deploy.terms import CONCLUDE, DISMISS, ENROL, TERMS_RECORD
from fl_aver.federation.flower.records import fields_of, pack, unpack
from fl_aver.federation.flower.transport import error_reply, is_absent
from fl_aver.federation.transport.grid import Carrier, RemoteGrid
from fl_aver.federation.transport.protocol import VERSION
from fl_aver.files import write_text
from fl_aver.hashing import digest

_INTRODUCE = "query.introduce"
_ACTIVITIES = {
    ENROL: "sites check the study and prepare their features",
    _INTRODUCE: "sites introduce themselves",
    "train.alone": "each site trains {} alone",
    "train.finish": "sites receive the {} model",
    CONCLUDE: "sites write their reports",
    DISMISS: "finishing",
}


class Unanswered(Exception):
    """Stands in the place of a site's reply, with the reason."""

    def __init__(self, reason: str, absent: bool) -> None:
        super().__init__(reason)
        self.absent = absent


class StudyGrid(RemoteGrid):
    def __init__(self, carrier: Carrier, sites: Sequence[str], folder: Path) -> None:
        super().__init__(carrier, sites)
        self._folder = folder
        self._terms, self._study = "", ""
        self._doing: tuple[str, int | None] = ("waiting for the sites", None)
        self._status: Status | None = None

    def propose(self, terms: Mapping[str, Any], study: str) -> None:
        """Sends `terms` with every message from now on. `study` is the key under which answers are remembered."""
        self._terms, self._study = json.dumps(terms), study

    def wait_for_sites(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while "not connected" in self._publish().sites.values() and time.monotonic() < deadline:
            time.sleep(0.05)

    def ask(
        self, action: str, questions: Mapping[str, Mapping[str, Any]], timeout: float
    ) -> dict[str, dict[str, Any] | Unanswered]:
        """One question for each named site."""
        nodes = {name: node for node, name in self.sites.items()}
        messages = [Message(pack(fields), nodes[name], action) for name, fields in questions.items()]
        answers: dict[str, dict[str, Any] | Unanswered]
        answers = dict.fromkeys(questions, Unanswered(f"No answer in federation.timeout={timeout:g} seconds.", False))
        for reply in self.send_and_receive(messages, timeout=timeout):
            answers[self.sites[reply.metadata.src_node_id]] = _answer(reply)
        return answers

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        for message in messages:
            message.content[TERMS_RECORD] = ConfigRecord({"json": self._terms})
        if messages:
            self._doing = _activity(messages[0])
        self._publish(working=messages)
        return super().push_messages(messages)

    def _collect(self, message_ids: Sequence[str]) -> list[Message]:
        replies = super()._collect(message_ids)
        self._publish()
        return replies

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        requests = {message.metadata.dst_node_id: message for message in messages}
        if not requests:
            return []
        action = next(iter(requests.values())).metadata.message_type
        replies = screened(requests, super().send_and_receive(requests.values(), timeout=timeout))
        if action in (ENROL, _INTRODUCE):
            return [self._remembered(requests[reply.metadata.src_node_id], reply) for reply in replies]
        return replies

    def _remembered(self, request: Message, reply: Message) -> Message:
        """What a site says of itself is kept, so that a study can resume while the site is down.

        An upgrade changes its answers, so those to another version do not count.
        """
        site, training = self.sites[request.metadata.dst_node_id], fields_of(request).get("job", {}).get("training")
        key = digest(VERSION, self._study, site, request.metadata.message_type, training)
        path, answer = self._folder / "answers" / f"{key}.json", _answer(reply)
        if isinstance(answer, dict):
            answer["name"] = site  # A site is who its key says, not who it claims to be.
            write_text(path, json.dumps(answer))
        elif answer.absent and path.exists():
            answer = json.loads(path.read_bytes())
        return Message(pack(answer), reply_to=request) if isinstance(answer, dict) else reply

    def _publish(self, working: Iterable[Message] = ()) -> Status:
        busy = {message.metadata.dst_node_id for message in (*working, *self._awaited.values())}
        states: dict[str, SiteState] = {
            site: "not connected" if not self.carrier.is_connected(site) else "working" if node in busy else "connected"
            for node, site in self.sites.items()
        }
        if (status := Status(*self._doing, states)) != self._status:
            write_status(self._folder, status)
            self._status = status
        return status


def screened(requests: Mapping[int, Message], replies: Sequence[Message]) -> list[Message]:
    """Turns replies that could trip the server up into errors, which a round's quorum then deals with."""
    layouts = [_layout(reply) for reply in replies]
    counts = Counter(layout for layout in layouts if layout is not None)
    kept = []
    for reply, layout in zip(replies, layouts, strict=True):
        request = requests[reply.metadata.src_node_id]
        if layout is None:
            reply = reply if reply.has_error() else error_reply(request, "its reply is malformed")
        elif request.metadata.message_type == "query.statistics" and counts[layout] < max(counts.values()):
            # The server has no data from which it could know these shapes, so the majority decides.
            reply = error_reply(request, "its statistics have other shapes than the other sites'")
        kept.append(reply)
    return kept


def _layout(reply: Message) -> Hashable:
    try:
        fields, tensors = unpack(reply)
        layout = frozenset((name, array.dtype.name, array.shape) for name, array in tensors.items())
    except Exception:  # NumPy's reader fails on foreign bytes in many ways, from TokenError to MemoryError.
        return None
    return layout if isinstance(fields, dict) else None


def _answer(reply: Message) -> dict[str, Any] | Unanswered:
    if reply.has_error():
        return Unanswered(str(reply.error.reason), absent=is_absent(reply))
    return fields_of(reply)


def _activity(message: Message) -> tuple[str, int | None]:
    fields = fields_of(message)
    training = fields.get("job", {}).get("training", {})
    if doing := _ACTIVITIES.get(message.metadata.message_type):
        return doing.format(training.get("name")), None
    fold = "refit" if training.get("fold") == REFIT else f"fold {training.get('fold')}"
    where = f"{training.get('name')} (seed {training.get('seed')}, {fold})"
    if number := fields.get("step", {}).get("round"):
        return f"{where}, round {number} of {training['rounds']}", number
    return f"{where}, statistics", 0
