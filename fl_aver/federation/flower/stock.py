"""Calls Flower's strategy classes on updates that we have checked and put in order."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as stock

from fl_aver.federation.flower.records import assume_identity, from_record, to_record
from fl_aver.federation.updates import Update
from fl_aver.tensors import Tensors, under_prefix, with_prefix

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


def momentum_step(change: Tensors, memory: Tensors, **settings: Any) -> tuple[Tensors, Tensors]:
    """Flower keeps an optimiser's state in attributes that it does not document. Ours is checkpointed."""
    optimizer = stock.FedAvgM(**settings)
    optimizer.current_arrays = to_record(_origin(change))
    optimizer.momentum_vector = [memory[name] for name in change] if memory else None
    step = aggregate(optimizer, [Update(change, 1)])
    return step, dict(zip(change, optimizer.momentum_vector or (), strict=False))


def adaptive_step(kind: str, round: int, change: Tensors, memory: Tensors, **settings: Any) -> tuple[Tensors, Tensors]:
    optimizer = getattr(stock, kind)(**settings)
    optimizer.current_arrays = _origin(change)
    optimizer.m_t, optimizer.v_t = under_prefix("m", memory), under_prefix("v", memory)
    step = aggregate(optimizer, [Update(change, 1)], round)
    return step, with_prefix("m", optimizer.m_t) | with_prefix("v", optimizer.v_t)


def _origin(change: Tensors) -> Tensors:
    """Given zeros as the current model and a change as the clients' mean, a server optimiser returns its step."""
    return {name: np.zeros_like(array) for name, array in change.items()}
