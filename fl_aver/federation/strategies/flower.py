"""Calls Flower's strategy classes on updates that we have checked and put in order."""

import logging
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as stock
from flwr.serverapp.strategy.strategy_utils import aggregate_arrayrecords

from fl_aver.federation.flower.records import Array, assume_identity, from_record, to_record
from fl_aver.federation.updates import Update
from fl_aver.tensors import Tensors

# Updates are folded into the mean whenever this much has arrived, so memory does not grow with the clients.
FOLD_BYTES = 64 << 20

logging.getLogger("flwr").setLevel(logging.WARNING)


def aggregate(strategy: stock.Strategy, updates: Sequence[Update], round: int = 1) -> Tensors:
    assume_identity()
    contents = [
        RecordDict({"arrays": to_record(update.change), "metrics": MetricRecord({"num-examples": update.examples})})
        for update in updates
    ]
    arrays, _ = strategy.aggregate_train(round, [Message(content, 1, "train") for content in contents])
    assert arrays is not None
    # Some of Flower's strategies promote to float64.
    like = updates[0].change
    return {name: array.astype(like[name].dtype, copy=False) for name, array in from_record(arrays).items()}


def _mean(updates: Sequence[Update]) -> Tensors:
    """FedAvg's own averaging. It gets stand-ins, since real records take longer than a small client's training."""
    records: list[Any] = [
        SimpleNamespace(
            array_records={"arrays": {name: Array(array) for name, array in update.change.items()}},
            metric_records={"metrics": {"num-examples": update.examples}},
        )
        for update in updates
    ]
    return from_record(aggregate_arrayrecords(records, "num-examples"))


def weighted_mean(updates: Iterable[Update]) -> Tensors:
    held: list[Update] = []
    for update in updates:
        held.append(update)
        if len(held) > 1 and len(held) * sum(array.nbytes for array in update.change.values()) > FOLD_BYTES:
            held = [Update(_mean(held), sum(each.examples for each in held))]
    return held[0].change if len(held) == 1 else _mean(held)


def origin(change: Tensors) -> Tensors:
    """Given zeros as the current model and a change as the clients' mean, a server optimiser returns its step."""
    return {name: np.zeros_like(array) for name, array in change.items()}
