"""The one place where our values become Flower's records, and back."""

import json
from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from flwr import app
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.common.constant import SType
from flwr.supercore.task_identity import TaskIdentity

from fl_aver.gpu_array import as_array
from fl_aver.tensors import Tensors

# Flower keeps node 1 for the server.
FIRST_NODE = 2
_NO_ARRAYS, _NO_CONFIG, _NO_RECORDS = ArrayRecord(), ConfigRecord(), RecordDict()
# NumPy works a type's name out anew each time, in Python.
_type_name = cache(str)


class Payload(NamedTuple):
    fields: dict[str, Any]
    tensors: Tensors


class Array(app.Array):
    """A read-only view that becomes bytes only if it leaves the process. Flower sends the class's name with it."""

    _values: np.ndarray

    def __init__(self, values: np.ndarray) -> None:
        if isinstance(values, np.ndarray):
            values = values.view()
            values.setflags(write=False)
        vars(self).update(_values=values, dtype=_type_name(values.dtype), shape=values.shape, stype=SType.NUMPY)

    @cached_property
    def data(self) -> bytes:  # type: ignore[override]
        return app.Array(np.asarray(self._values)).data

    def numpy(self) -> np.ndarray:
        # Whoever has the bytes may have replaced them.
        return super().numpy() if "data" in vars(self) else self._values


def _entries(record: Mapping[str, Any]) -> dict[str, Any]:
    """Flower's records check each access, which for a small client takes longer than its training."""
    return vars(record)["_data"]


def _filled[R: (ArrayRecord, ConfigRecord, RecordDict)](empty: R, entries: Mapping[str, Any]) -> R:
    record = empty.copy()
    _entries(record).update(entries)
    return record


def to_record(tensors: Mapping[str, np.ndarray]) -> ArrayRecord:
    return _filled(_NO_ARRAYS, {name: Array(as_array(array)) for name, array in tensors.items()})


def to_stock_record(tensors: Mapping[str, np.ndarray]) -> ArrayRecord:
    """For others' strategies and mods, some of which write into the arrays that they read."""
    return ArrayRecord({name: app.Array(np.asarray(array)) for name, array in tensors.items()})


def from_record(record: ArrayRecord) -> Tensors:
    return {name: array.numpy() for name, array in _entries(record).items()}


def pack(fields: Mapping[str, Any], tensors: Mapping[str, np.ndarray] | None = None) -> RecordDict:
    records = {"fields": _filled(_NO_CONFIG, {"json": json.dumps(fields)}), "tensors": to_record(tensors or {})}
    return _filled(_NO_RECORDS, records)


def _record[R: (ArrayRecord, ConfigRecord, RecordDict)](message: Message, name: str, kind: type[R]) -> R:
    if not isinstance(record := _entries(message.content)[name], kind):
        raise KeyError(name)
    return record


def text_of(message: Message) -> str:
    """Its fields, as JSON."""
    return str(_entries(_record(message, "fields", ConfigRecord))["json"])


def fields_of(message: Message) -> dict[str, Any]:
    return json.loads(text_of(message))


def tensors_of(message: Message) -> Tensors:
    return from_record(_record(message, "tensors", ArrayRecord))


def unpack(message: Message) -> Payload:
    return Payload(fields_of(message), tensors_of(message))


def assume_identity() -> None:
    """`Message` reads an identity that only Flower's own launchers set, through a private class."""
    try:
        _ = TaskIdentity.run_id, TaskIdentity.node_id, TaskIdentity.task_id
    except RuntimeError:
        TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
