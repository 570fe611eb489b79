"""An update is the change in a client's shared tensors: how it is made, compressed, checked and restored."""

from collections.abc import Iterable, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from fl_aver.federation.config import Upload
from fl_aver.gpu_array import as_array
from fl_aver.tensors import Tensors, under_prefix, with_prefix

MOST_EXAMPLES = 10**9
FOLD_BYTES = 64 << 20
# The prefix of a strategy's own tensors in a message.
EXTRA = "extra"


class Refused(Exception):
    """A reply that must not be used. The message is the reason."""


class Update(NamedTuple):
    """What a round of training gave: at one client, or on average at several."""

    change: Tensors
    # Its weight in a mean.
    examples: int
    # A strategy's own tensors, which are averaged like the change.
    extra: Mapping[str, np.ndarray] = {}
    # The training `loss`, and any numbers that client mods add.
    metrics: Mapping[str, float] = {}
    # The names of those whose update it is.
    clients: tuple[str, ...] = ()


def is_real(array: np.ndarray) -> bool:
    return array.dtype.kind == "f"


def change_between(before: Tensors, after: Tensors, scale: float = 1.0) -> Tensors:
    """An integer buffer moves by one at most. It counts rounds, since a count of steps would tell a client's size."""
    change = {name: as_array(after[name] - array) for name, array in before.items()}
    for name, array in change.items():
        if not is_real(array):
            change[name] = np.asarray(np.sign(array))
        elif scale != 1:
            change[name] = as_array(array * scale)
    return change


def weighted_mean(updates: Iterable[Update]) -> Update:
    """Averages updates as they arrive, so that memory does not grow with the clients.

    Args:
        updates: At least one. Each weighs as much as its `examples`.

    Returns:
        Their mean `change` and `extra`, with all their `clients`.
    """
    held: list[Update] = []
    for update in updates:
        held.append(update)
        size = sum(array.nbytes for array in update.change.values() if is_real(array))
        if len(held) > 1 and len(held) * size > FOLD_BYTES:
            held = [_mean(held)]
    return held[0] if len(held) == 1 else _mean(held)


def _mean(updates: Sequence[Update]) -> Update:
    examples = sum(update.examples for update in updates)
    change: Tensors = {}
    extra: Tensors = {}
    for update in updates:
        for totals, tensors in ((change, update.change), (extra, update.extra)):
            for name, array in tensors.items():
                term = as_array(array * (update.examples / examples))
                totals[name] = np.add(totals[name], term, out=term) if name in totals else term
    return Update(change, examples, extra, clients=tuple(name for update in updates for name in update.clients))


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
