"""A simulation on Flower's nodes. They take turns to play the study's clients, so any number of them will do."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile

from flwr.app import ConfigRecord, Context, Message, RecordDict
from flwr.serverapp import Grid

from fl_aver.api import simulate
from fl_aver.errors import UserError, describe_failure
from fl_aver.federation.client_app import client_app
from fl_aver.federation.flower.records import FIRST_NODE
from fl_aver.federation.flower.transport import SingleRunGrid, error_reply, is_absent
from fl_aver.federation.runtime import Runtime
from fl_aver.flower_app.project import enter_study
from fl_aver.processor import resolve_device
from fl_aver.results.run import Run
from fl_aver.settings import settings
from fl_aver.study.config import Study
from fl_aver.study.preparation import populate, prepare_corpus, readable_branches
from fl_aver.training.client import Client
from fl_aver.training.client_state import Workspace

_ROLE = "role"
# Nodes register one by one. If fewer come than there are clients, the study starts once none has come for this long.
_SETTLING_SECONDS = 5.0
_flowers_grid: ContextVar[tuple[Grid, float]] = ContextVar("grid")


def lead(grid: Grid, study: Study) -> Run:
    _flowers_grid.set((grid, study.federation.patience))
    return simulate(replace(study, runtime=FlowerApp()))


def play(file: Path, message: Message, context: Context) -> Message:
    role = message.content.config_records[_ROLE]
    prefix = f"{(name := str(role['client']))}/"
    del message.content[_ROLE]
    own = RecordDict(
        {key.removeprefix(prefix): context.state.pop(key) for key in list(context.state) if key.startswith(prefix)}
    )
    try:
        if not Path(str(role["marker"])).exists():
            raise UserError("A node cannot see the server's cache_dir. Put it on a shared file system.")
        client = _clients(file)[name]
        return client_app(lambda _: client)(message, Context(context.run_id, context.node_id, {}, own, {}))
    except Exception as error:
        if (reason := describe_failure(error)) is None:
            raise
        return error_reply(message, reason)
    finally:
        context.state.update({prefix + key: record for key, record in own.items()})


@cache
def _clients(file: Path) -> dict[str, Client]:
    """The server has filled the feature cache, and each node deals the corpus as it did."""
    study = enter_study(file)
    workspace = Workspace(study.cache_dir.expanduser().resolve(), resolve_device(study.device))
    listing = prepare_corpus(study, workspace)
    population = populate(readable_branches(study, listing, workspace), listing, workspace)
    return {client.name: client for client in population.clients}


@settings
class FlowerApp(Runtime):
    @contextmanager
    def connect(self, clients: Sequence[Client]) -> Iterator[Grid]:
        if (given := _flowers_grid.get(None)) is None:
            raise UserError("This runtime exists only inside `flwr run`. Choose another, such as runtime=inprocess.")
        grid, patience = given
        with NamedTemporaryFile(dir=clients[0].workspace.cache_dir, prefix=".seen-") as marker:
            yield _TakingTurns(grid, _nodes(grid, len(clients), patience), clients, marker.name)


def _nodes(grid: Grid, wanted: int, patience: float) -> list[int]:
    nodes: list[int] = []
    changed = time.monotonic()
    while len(nodes) < wanted and time.monotonic() - changed < (_SETTLING_SECONDS if nodes else patience):
        if (now := sorted(grid.get_node_ids())) != nodes:
            nodes, changed = now, time.monotonic()
        time.sleep(0.2)
    if not nodes:
        raise UserError(f"No SuperNode connected within federation.patience={patience:g} seconds. Start one.")
    return nodes


class _TakingTurns(SingleRunGrid):
    """One node for each client. Flower's nodes get one message at a time, since each has a single `Context`."""

    def __init__(self, grid: Grid, nodes: Sequence[int], clients: Sequence[Client], marker: str) -> None:
        super().__init__()
        self._grid, self._nodes, self._marker = grid, nodes, marker
        self._names = dict(enumerate((client.name for client in clients), FIRST_NODE))

    def get_node_ids(self) -> list[int]:
        return list(self._names)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        queues: dict[int, list[Message]] = {node: [] for node in self._nodes}
        for message in messages:
            queues[self._nodes[(message.metadata.dst_node_id - FIRST_NODE) % len(self._nodes)]].append(message)
        while turn := {node: queue.pop(0) for node, queue in queues.items() if queue}:
            sent = [self._addressed(message, node) for node, message in turn.items()]
            replies = list(self._grid.send_and_receive(sent, timeout=timeout))
            # No client drops out, so the results are those of any other runtime.
            if len(replies) < len(sent) or any(map(is_absent, replies)):
                raise UserError("A SuperNode has gone. Finished rounds are kept for the same command.")
            for reply in replies:
                if reply.has_error():
                    raise UserError(reply.error.reason)
                yield Message(reply.content, reply_to=turn[reply.metadata.src_node_id])

    def _addressed(self, message: Message, node: int) -> Message:
        role = ConfigRecord({"client": self._names[message.metadata.dst_node_id], "marker": self._marker})
        return Message(RecordDict({**message.content, _ROLE: role}), node, message.metadata.message_type)
