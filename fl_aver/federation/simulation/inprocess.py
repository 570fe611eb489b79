"""A Flower grid that calls the ClientApp in this process."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial

from flwr.app import Context, Message, RecordDict

from fl_aver.federation.client_app import client_app, forget_jobs, job_and_fields
from fl_aver.federation.flower.records import FIRST_NODE, fields_of, text_of
from fl_aver.federation.flower.transport import SingleRunGrid
from fl_aver.federation.simulation.threads import MOST_AT_ONCE, Threads, calls_at_once
from fl_aver.training.client import Client
from fl_aver.training.plan import Training

# The numbers in a client's windows times those in the network. A pass takes far fewer multiplications than that.
SMALL_WORK = 2 * 10**9


class InProcessGrid(SingleRunGrid):
    """A few clients answer at a time, so only a few replies are in memory. Their errors are raised as they are."""

    def __init__(self, clients: Sequence[Client]) -> None:
        super().__init__()
        self.clients = dict(enumerate(clients, FIRST_NODE))
        self.contexts = {node: Context(1, node, {}, RecordDict(), {}) for node in self.clients}
        forget_jobs()
        self._app = client_app(lambda context: self.clients[context.node_id])
        self._threads = Threads()
        self._small: dict[Training, bool] = {}

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        sent = list(messages)
        nodes = {message.metadata.dst_node_id for message in sent}
        # A client answers one message at a time, and only a job says how many threads it will use.
        if not (1 < len(nodes) == len(sent) and "fields" in sent[0].content and "job" in fields_of(sent[0])):
            return map(self._answer, sent)
        training = job_and_fields(text_of(sent[0]))[0].training
        device = self.clients[FIRST_NODE].workspace.device
        # A small client's time is mostly Python's, which threads make slower.
        at_once = 1 if self.are_small(training) else calls_at_once(len(sent), training.threads, device)
        return self._threads.run([partial(self._answer, message) for message in sent], at_once)

    def are_small(self, training: Training) -> bool:
        """Whether there are many clients, and a round takes each of them a few milliseconds at most."""
        if training not in self._small:
            self._small[training] = _are_small(list(self.clients.values()), training)
        return self._small[training]

    def _answer(self, message: Message) -> Message:
        return self._app(message, self.contexts[message.metadata.dst_node_id])

    def close(self) -> None:
        self._threads.close()

    def get_node_ids(self) -> list[int]:
        return list(self.clients)


def _are_small(clients: Sequence[Client], training: Training) -> bool:
    first = clients[0]
    if len(clients) <= MOST_AT_ONCE["cpu"] or first.workspace.device != "cpu" or training.sources:
        return False
    features = first.features(training)
    values = sum(features.windows(utterance).size for client in clients for utterance in client.holding(training).train)
    weights = sum(array.size for array in first.learner(training).initial.values())
    return training.local_epochs * values * weights <= SMALL_WORK * len(clients)
