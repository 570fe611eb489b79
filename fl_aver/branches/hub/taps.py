"""Reads what goes into and comes out of a model's layers, and stops the model once it has all that is wanted.

That needs nothing from the model's own `forward`, so one way serves every library and family.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from torch import Tensor, nn

from fl_aver.branches.hub.libraries import reader_of_units

# `inputs`, `outputs` or `units`, and the layer's number.
Tap = tuple[str, int]

# Each thread has its own, since many run one encoder at once.
_wanted: ContextVar[dict[Tap, Tensor | None]] = ContextVar("wanted")


class _Enough(Exception):
    pass


def tap(layer: nn.Module, number: int, units: bool) -> None:
    layer.register_forward_pre_hook(lambda _, args: _note(("inputs", number), args))
    layer.register_forward_hook(lambda _, args, result: _note(("outputs", number), result))
    if units:
        reader_of_units(layer).register_forward_pre_hook(lambda _, args: _note(("units", number), args))


def tapped(run: Callable[[], object], taps: Sequence[Tap]) -> list[Tensor]:
    found: dict[Tap, Tensor | None] = dict.fromkeys(taps)
    token = _wanted.set(found)
    try:
        with suppress(_Enough):
            run()
    finally:
        _wanted.reset(token)
    tensors = [tensor for tensor in found.values() if tensor is not None]
    if len(tensors) < len(taps):
        raise ValueError("it does not run its layers one by one")
    return tensors


def first_of(values: Any) -> Any:
    return values[0] if isinstance(values, tuple) and values else values


def _note(name: Tap, values: Any) -> None:
    if name in (found := _wanted.get()):
        found[name] = first_of(values)
        if all(tensor is not None for tensor in found.values()):
            raise _Enough
