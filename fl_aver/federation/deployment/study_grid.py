"""The Grid of one real study. Its sites are fixed, and a site that is down keeps its place among them."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Message
from flwr.common.constant import ErrorCode

from fl_aver.federation.deployment.grid import LinkGrid
from fl_aver.federation.deployment.link_state import Mailboxes
from fl_aver.federation.deployment.screening import screened
from fl_aver.federation.deployment.status import SiteState, Status, write_status
from fl_aver.federation.deployment.wire import CONCLUDE, DISMISS, ENROL, TERMS_RECORD, VERSION
from fl_aver.federation.flower.records import assume_identity, fields_of, pack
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


class StudyGrid(LinkGrid):
    def __init__(self, mailboxes: Mailboxes, sites: Sequence[str], folder: Path) -> None:
        super().__init__(mailboxes)
        assume_identity()
        self._folder = folder
        self._nodes = {node.node_id: node for node in mailboxes.members() if node.name in sites}
        self._terms, self._study = "", ""
        self._doing: tuple[str, int | None] = ("waiting for the sites", None)
        self._status: Status | None = None

    def propose(self, terms: Mapping[str, Any], study: str) -> None:
        """Sends `terms` with every message from now on. `study` is the key under which answers are remembered."""
        self._terms, self._study = json.dumps(terms), study

    def get_node_ids(self) -> list[int]:
        return list(self._nodes)

    def absent(self) -> list[str]:
        return [name for name, state in self._publish().sites.items() if state == "not connected"]

    def wait_for_sites(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        with self._mailboxes.lock:
            while self.absent() and time.monotonic() < deadline:
                self._mailboxes.changed.wait(0.5)

    def ask(
        self, action: str, questions: Mapping[str, Mapping[str, Any]], timeout: float
    ) -> dict[str, dict[str, Any] | Unanswered]:
        """One question for each named site."""
        nodes = {node.name: node_id for node_id, node in self._nodes.items()}
        messages = [Message(pack(fields), nodes[name], action) for name, fields in questions.items()]
        answers: dict[str, dict[str, Any] | Unanswered]
        answers = dict.fromkeys(questions, Unanswered(f"No answer in federation.timeout={timeout:g} seconds.", False))
        for reply in self.send_and_receive(messages, timeout=timeout):
            answers[self._nodes[reply.metadata.src_node_id].name] = _answer(reply)
        return answers

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        messages = list(messages)
        for message in messages:
            message.content[TERMS_RECORD] = ConfigRecord({"json": self._terms})
        if messages:
            self._doing = _activity(messages[0])
        with self._mailboxes.lock:
            message_ids = super().push_messages(messages)
            self._publish()
        return message_ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        replies = super().pull_messages(message_ids)
        self._publish()
        return replies

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        requests = {message.metadata.dst_node_id: message for message in messages}
        if not requests:
            return []
        action = next(iter(requests.values())).metadata.message_type
        replies = screened(super().send_and_receive(requests.values(), timeout=timeout), action)
        if action in (ENROL, _INTRODUCE):
            return [self._remembered(requests[reply.metadata.src_node_id], reply) for reply in replies]
        return replies

    def _remembered(self, request: Message, reply: Message) -> Message:
        """What a site says of itself is kept, so that a study can resume while the site is down.

        An upgrade changes its answers, so those to another version do not count.
        """
        node, training = self._nodes[request.metadata.dst_node_id], fields_of(request).get("job", {}).get("training")
        key = digest(VERSION, self._study, node.public_key.hex(), request.metadata.message_type, training)
        path, answer = self._folder / "answers" / f"{key}.json", _answer(reply)
        if isinstance(answer, dict):
            answer["name"] = node.name  # A site is who its key says, not who it claims to be.
            write_text(path, json.dumps(answer))
        elif answer.absent and path.exists():
            answer = json.loads(path.read_bytes())
        return Message(pack(answer), reply_to=request) if isinstance(answer, dict) else reply

    def _publish(self) -> Status:
        online = self._mailboxes.online()
        working = {message.metadata.dst_node_id for message in self._sent.values()}
        states: dict[str, SiteState] = {
            node.name: "not connected" if node_id not in online else "working" if node_id in working else "connected"
            for node_id, node in self._nodes.items()
        }
        if (status := Status(*self._doing, states)) != self._status:
            write_status(self._folder, status)
            self._status = status
        return status


def _answer(reply: Message) -> dict[str, Any] | Unanswered:
    if reply.has_error():
        return Unanswered(str(reply.error.reason), absent=reply.error.code == ErrorCode.NODE_UNAVAILABLE)
    return fields_of(reply)


def _activity(message: Message) -> tuple[str, int | None]:
    fields = fields_of(message)
    training = fields.get("job", {}).get("training", {})
    if doing := _ACTIVITIES.get(message.metadata.message_type):
        return doing.format(training.get("name")), None
    where = f"{training.get('name')} (seed {training.get('seed')}, fold {training.get('fold')})"
    if number := fields.get("step", {}).get("round"):
        return f"{where}, round {number} of {training['rounds']}", number
    return f"{where}, statistics", 0
