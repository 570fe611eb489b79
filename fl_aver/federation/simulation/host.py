"""A node that hosts many small clients, and answers for all of a round's with the mean of their updates."""

from collections.abc import Iterator, Mapping, Sequence
from time import perf_counter

import numpy as np
from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from fl_aver.federation.client_app import job_and_fields
from fl_aver.federation.flower.records import FIRST_NODE, pack, tensors_of, text_of
from fl_aver.federation.job import Job
from fl_aver.federation.simulation.inprocess import InProcessGrid
from fl_aver.federation.strategies.sides import ClientRound
from fl_aver.federation.updates import Update, is_real, weighted_mean
from fl_aver.training.client import Client
from fl_aver.training.plan import Step


def host_app(clients: Mapping[int, Client]) -> ClientApp:
    """It takes the mean as the server would, in the same order, so the bits are those of any other runtime."""
    app = ClientApp()

    @app.train("hosted")
    def train(message: Message, _context: Context) -> Message:
        job, fields = job_and_fields(text_of(message))
        step, weights, reports = Step(**fields["step"]), tensors_of(message), []

        def updates() -> Iterator[Update]:
            for node in fields["nodes"]:
                start = perf_counter()
                update = job.strategy.train(ClientRound(clients[node], job.training, step, weights))
                reports.append((update.metrics["loss"], update.examples, perf_counter() - start))
                yield update

        # An update that is not finite spoils the mean, and the server then asks each client.
        with np.errstate(invalid="ignore"):
            change = weighted_mean(updates()).change
        counters = {name: np.rint(change[name]).astype(a.dtype) for name, a in weights.items() if not is_real(a)}
        return Message(pack({"reports": reports}, change | counters), reply_to=message)

    return app


class HostGrid(InProcessGrid):
    """Beside the clients' nodes it has one that hosts them all."""

    def __init__(self, clients: Sequence[Client]) -> None:
        super().__init__(clients)
        self._host, self._host_app = FIRST_NODE + len(clients), host_app(self.clients)

    def host_for(self, job: Job) -> int | None:
        """The host's node, if the job's clients are small and the server needs only the mean of their updates."""
        untouched = not (job.privacy.protects or job.federation.mods) and job.federation.upload == "float32"
        return self._host if untouched and job.strategy.only_averages and self.are_small(job.training) else None

    def _answer(self, message: Message) -> Message:
        if message.metadata.dst_node_id != self._host:
            return super()._answer(message)
        return self._host_app(message, Context(1, self._host, {}, RecordDict(), {}))
