"""A Flower grid that calls the ClientApp in this process."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from statistics import fmean
from time import thread_time

from flwr.app import Context, Message, RecordDict

from fl_aver.federation.client_app import client_app, forget_jobs, job_and_fields
from fl_aver.federation.flower.records import FIRST_NODE, fields_of, text_of
from fl_aver.federation.flower.transport import SingleRunGrid
from fl_aver.federation.job import Job
from fl_aver.federation.simulation.processes import Workers
from fl_aver.federation.simulation.threads import BRIEF_SECONDS, Threads, calls_at_once
from fl_aver.training.client import Client

# They use no `Context`, and may be answered twice.
_STATELESS = ("train", "evaluate")


class InProcessGrid(SingleRunGrid):
    """A few clients answer at a time, so only a few replies are in memory. Their errors are raised as they are."""

    def __init__(self, clients: Sequence[Client]) -> None:
        super().__init__()
        self.clients = dict(enumerate(clients, FIRST_NODE))
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in self.clients}
        forget_jobs()
        self._app = client_app(lambda context: self.clients[context.node_id])
        self._threads, self._workers = Threads(), Workers(self.clients)
        # How long the latest calls took, by action and branch.
        self._seconds: dict[tuple[str, str], list[float]] = {}

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        sent = list(messages)
        nodes = {message.metadata.dst_node_id for message in sent}
        # A client answers one message at a time, and only a job says how many threads it will use.
        if not (1 < len(nodes) == len(sent) and "fields" in sent[0].content and "job" in fields_of(sent[0])):
            return map(self._answer, sent)
        return self._side_by_side(sent, job_and_fields(text_of(sent[0]))[0])

    def _side_by_side(self, messages: Sequence[Message], job: Job) -> Iterator[Message]:
        """Long calls share this process, in threads. Brief ones are mostly Python, so only processes can help."""
        training = job.training
        action, device = messages[0].metadata.message_type, self.clients[FIRST_NODE].workspace.device
        before = self._seconds.get((action, training.name))
        seconds = self._seconds[action, training.name] = []

        def timed(message: Message) -> Message:
            start = thread_time()
            reply = self._answer(message)
            seconds.append(thread_time() - start)
            return reply

        brief = before and fmean(before) < BRIEF_SECONDS
        # A mod may keep state in its `Context`.
        if brief and action in _STATELESS and not job.federation.mods and device == "cpu" and training.threads == 1:
            return self._workers.share(messages, timed, type(training.branch))
        lanes = calls_at_once(len(messages), training.threads, device)
        return self._threads.run([partial(timed, message) for message in messages], lanes)

    def _answer(self, message: Message) -> Message:
        return self._app(message, self.contexts[message.metadata.dst_node_id])

    def close(self) -> None:
        self._workers.close()

    def get_node_ids(self) -> list[int]:
        return list(self.clients)
