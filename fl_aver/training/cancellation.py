"""Ends a training from another thread: after an error there, or a Ctrl-C that reaches only the main one."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from contextvars import ContextVar

_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


@contextmanager
def stopping_at(stop: threading.Event) -> Iterator[None]:
    """Once `stop` is set, the block raises `CancelledError` before its next batch or round."""
    token = _stops.set((*_stops.get(), stop))
    try:
        yield
    finally:
        _stops.reset(token)


def run_until[T](stop: threading.Event, call: Callable[[], T]) -> T:
    with stopping_at(stop):
        return call()


def stop_if_cancelled() -> None:
    for stop in _stops.get():
        if stop.is_set():
            raise CancelledError
