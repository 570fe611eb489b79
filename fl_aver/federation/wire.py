"""The one place where our values become Flower's records, and back."""

import json
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple, TypeVar

import numpy as np
from flwr import app
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.common.constant import SType
from flwr.supercore.task_identity import TaskIdentity

from fl_aver.tensors import Tensors

T = TypeVar("T")

# NumPy works a type's name out anew each time, in Python.
_type_name = cache(str)


class Payload(NamedTuple):
    fields: dict[str, Any]
    tensors: Tensors


class Array(app.Array):
    """A read-only view that becomes bytes only if it leaves the process. Flower sends the class's name with it."""

    def __init__(self, values: np.ndarray) -> None:
        self._values = values.view()
        self._values.flags.writeable = False
        vars(self).update(dtype=_type_name(values.dtype), shape=values.shape, stype=SType.NUMPY)

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        return app.Array(self._values).data

    def numpy(self) -> np.ndarray:
        # Whoever has the bytes may have replaced them.
        return super().numpy() if "data" in vars(self) else self._values


def to_record(tensors: Mapping[str, np.ndarray]) -> ArrayRecord:
    # The constructor would turn each array into bytes.
    record = ArrayRecord()
    record.update({name: Array(np.asarray(array)) for name, array in tensors.items()})
    return record


def from_record(record: ArrayRecord) -> Tensors:
    return {name: array.numpy() for name, array in record.items()}


def pack(fields: Mapping[str, Any], tensors: Mapping[str, np.ndarray] | None = None) -> RecordDict:
    return RecordDict({"fields": ConfigRecord({"json": json.dumps(fields)}), "tensors": to_record(tensors or {})})


def _record(message: Message, name: str, kind: type[T]) -> T:
    """Flower's own views by kind, such as `array_records`, copy the whole message's index each time."""
    if not isinstance(record := message.content[name], kind):
        raise KeyError(name)
    return record


def fields_of(message: Message) -> dict[str, Any]:
    return json.loads(str(_record(message, "fields", ConfigRecord)["json"]))


def unpack(message: Message) -> Payload:
    return Payload(fields_of(message), from_record(_record(message, "tensors", ArrayRecord)))


def assume_identity() -> None:
    """`Message` reads an identity that only Flower's own launchers set, through a private class."""
    try:
        _ = TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id
    except RuntimeError:
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
