"""The one place where our values become Flower's records, and back."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.supercore.task_identity import TaskIdentity

from fl_aver.tensors import Tensors


class Payload(NamedTuple):
    fields: dict[str, Any]
    tensors: Tensors


def to_record(tensors: Mapping[str, np.ndarray]) -> ArrayRecord:
    return ArrayRecord({name: Array(np.asarray(array)) for name, array in tensors.items()})


def from_record(record: ArrayRecord) -> Tensors:
    return {name: array.numpy() for name, array in record.items()}


def pack(fields: Mapping[str, Any], tensors: Mapping[str, np.ndarray] | None = None) -> RecordDict:
    return RecordDict({"fields": ConfigRecord({"json": json.dumps(fields)}), "tensors": to_record(tensors or {})})


def fields_of(message: Message) -> dict[str, Any]:
    return json.loads(str(message.content.config_records["fields"]["json"]))


def unpack(message: Message) -> Payload:
    return Payload(fields_of(message), from_record(message.content.array_records["tensors"]))


def assume_identity() -> None:
    """`Message` reads an identity that only Flower's own launchers set, through a private class."""
    try:
        _ = TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id
    except RuntimeError:
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
