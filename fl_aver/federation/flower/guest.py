"""Takes a Flower strategy through one of our rounds. Between calls it lies in the checkpointed memory."""

import inspect
import logging
import pickle
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg, Strategy

from fl_aver.errors import UserError
from fl_aver.federation.flower.lookup import find_strategy
from fl_aver.federation.flower.records import FIRST_NODE, from_record, to_stock_record
from fl_aver.federation.flower.transport import SingleRunGrid
from fl_aver.federation.strategies.sides import ServerRound
from fl_aver.federation.updates import Refused, Update, checked
from fl_aver.hashing import derive_seed
from fl_aver.tensors import Tensors

logging.getLogger("flwr").setLevel(logging.WARNING)


def check(name: str, options: Mapping[str, Any]) -> None:
    """Without calling it: a site reads these settings too."""
    kind = find_strategy(name)
    try:
        inspect.signature(kind).bind(**_defaults(kind, clients=1, lr=1.0) | dict(options))
    except TypeError as error:
        raise UserError(f"{name}: {error}. Its arguments are set as in +strategy.options.NAME=VALUE.") from error


def _defaults(kind: type, clients: int, lr: float) -> dict[str, Any]:
    """What the study already says, and the strategy inside a wrapper."""
    known = {"num_sampled_clients": clients, "client_learning_rate": lr, "strategy": "FedAvg"}
    accepted = inspect.signature(kind).parameters
    return {name: value for name, value in known.items() if name in accepted}


def _build(name: str, options: Mapping[str, Any], server: ServerRound) -> Strategy:
    kind = find_strategy(name)
    arguments = _defaults(kind, len(server.clients), server.training.branch.lr) | dict(options)
    if "strategy" in arguments:
        arguments["strategy"] = _build(arguments["strategy"], {}, server)
    try:
        strategy = kind(**arguments)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} refuses its strategy.options: {error}") from error
    # It would wait for two clients, but the sample and the quorum are ours to judge.
    if isinstance(strategy, FedAvg):
        strategy.min_available_nodes = 1
        strategy.min_train_nodes = min(strategy.min_train_nodes, len(server.clients))
    return strategy


def configure(name: str, options: Mapping[str, Any], server: ServerRound) -> dict[str, dict[str, Any]]:
    strategy = _kept(server) if server.memory else _build(name, options, server)
    nodes, arrays = dict(enumerate(server.clients, FIRST_NODE)), to_stock_record(server.parameters)
    with _seeded(server, "configure"):
        messages = list(strategy.configure_train(server.number, arrays, ConfigRecord(), _Sample(list(nodes))))
    configs = {}
    for message in messages:
        sent = list(message.content.array_records.values())
        if len(sent) != 1 or not (sent[0] is arrays or sent[0] == arrays):
            raise UserError(f"{name} sends other arrays than the model. Write it as docs/extending.md shows.")
        records = message.content.config_records.values()
        configs[nodes[message.metadata.dst_node_id]] = {key: value for each in records for key, value in each.items()}
    _keep(server, strategy)
    return configs


def aggregate(server: ServerRound, updates: Sequence[Update]) -> Tensors:
    """The change in the parameters."""
    strategy, before = _kept(server), server.parameters
    nodes = {name: node for node, name in enumerate(server.clients, FIRST_NODE)}
    replies = []
    for update in updates:
        arrays = to_stock_record({name: array + update.change[name] for name, array in before.items()})
        metrics = MetricRecord(
            {**update.metrics, "num-examples": update.examples, "train_loss": update.metrics["loss"]}
        )
        question = Message(RecordDict(), nodes[update.clients[0]], "train")
        replies.append(Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=question))
    with _seeded(server, "aggregate"):
        result, _ = strategy.aggregate_train(server.number, replies)
    _keep(server, strategy)
    # It may skip a round, and then says why.
    after = before if result is None else from_record(result)
    try:
        # Some of Flower's strategies promote to float64.
        after = checked({name: array.astype(before.get(name, array).dtype) for name, array in after.items()}, before)
    except Refused as reason:
        raise UserError(f"{type(strategy).__name__} gave no usable model: {reason}.") from reason
    return {name: after[name] - array for name, array in before.items()}


def _keep(server: ServerRound, strategy: Strategy) -> None:
    try:
        server.memory = {"pickle": np.frombuffer(pickle.dumps(strategy), np.uint8)}
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise UserError(f"{type(strategy).__name__} must be picklable, to be checkpointed: {error}.") from error


def _kept(server: ServerRound) -> Strategy:
    return pickle.loads(server.memory["pickle"].tobytes())


@contextmanager
def _seeded(server: ServerRound, purpose: str) -> Iterator[None]:
    """Flower samples with Python's global generator. Its noise comes from NumPy's, which stays unseeded."""
    state = random.getstate()
    random.seed(derive_seed(purpose, server.training.seed, server.training.fold, server.number))
    try:
        yield
    finally:
        random.setstate(state)


class _Sample(SingleRunGrid):
    """Shows a strategy the round's clients. No more will come, so one that waits for them is stopped."""

    _PATIENCE_SECONDS = 2.0

    def __init__(self, nodes: list[int]) -> None:
        super().__init__()
        self._nodes = nodes
        self._asked: list[float] = []

    def get_node_ids(self) -> list[int]:
        self._asked.append(time.monotonic())
        if len(self._asked) > 3 and self._asked[-1] - self._asked[0] > self._PATIENCE_SECONDS:
            raise UserError(f"The Flower strategy waits for more clients than the {len(self._nodes)} of a round.")
        return list(self._nodes)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Any:
        raise UserError("A Flower strategy cannot send messages of its own here, only return those of configure_train.")

    push_messages = send_and_receive
