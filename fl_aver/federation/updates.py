"""An update is the change in a client's shared tensors: how it is made, compressed, checked and restored."""

from collections.abc import Mapping, Set
from typing import NamedTuple

import numpy as np

from fl_aver.federation.job import Upload
from fl_aver.tensors import Tensors, under_prefix, with_prefix

MOST_EXAMPLES = 10**9


class Refused(Exception):
    """A reply that must not be used. The message is the reason."""


class Update(NamedTuple):
    change: Tensors
    examples: int


def is_real(array: np.ndarray) -> bool:
    return array.dtype.kind == "f"


def change_between(before: Tensors, after: Tensors, scale: float = 1.0) -> Tensors:
    change = {name: np.asarray(after[name] - array) for name, array in before.items()}
    if scale != 1:
        change |= {name: np.asarray(array * scale) for name, array in change.items() if is_real(array)}
    return change


def compress(change: Tensors, upload: Upload, parameters: Set[str]) -> Tensors:
    """Buffers go as they are: they are small, and a rounded variance could turn negative."""
    if upload == "float32":
        return change
    packed, peaks = dict(change), {}
    for name in parameters & change.keys():
        peaks[name] = np.asarray(np.abs(change[name]).max(initial=np.finfo(np.float32).tiny))
        scaled = change[name] / peaks[name]
        packed[name] = np.asarray(np.rint(np.nan_to_num(scaled) * 127) if upload == "int8" else scaled).astype(upload)
    return packed | with_prefix("peak", dict(sorted(peaks.items())))


def restore(packed: Tensors) -> Tensors:
    peaks = under_prefix("peak", packed)
    change = {name: array for name, array in packed.items() if not name.startswith("peak/")}
    for name, peak in peaks.items():
        if name not in change or peak.shape:
            raise Refused("its compressed update is malformed")
        change[name] = np.asarray(change[name] * (peak / 127 if change[name].dtype == np.int8 else peak))
    return change


def checked(tensors: Tensors, like: Mapping[str, np.ndarray]) -> Tensors:
    """The tensors in the order of `like`, if they have its names, shapes and types and are finite."""
    if tensors.keys() != like.keys():
        raise Refused("it sent other tensors than the model has")
    for name, expected in like.items():
        array = tensors[name]
        if (array.shape, array.dtype) != (expected.shape, expected.dtype):
            raise Refused(
                f"its '{name}' is {array.dtype}{list(array.shape)}, not {expected.dtype}{list(expected.shape)}"
            )
        if not np.isfinite(array).all():
            raise Refused(f"its '{name}' is not finite (is the learning rate too high?)")
    return {name: tensors[name] for name in like}


def checked_count(value: object, least: int = 0) -> int:
    if type(value) is not int or not least <= value <= MOST_EXAMPLES:
        raise Refused(f"it sent a count that is not a whole number from {least} to {MOST_EXAMPLES:,}")
    return value


def checked_number(value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < np.inf:
        raise Refused("it sent a loss or a time that is negative or not finite (is the learning rate too high?)")
    return float(value)
