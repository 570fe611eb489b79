"""Ends a training in a worker thread, where Ctrl-C does not reach."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

_stop: ContextVar[threading.Event | None] = ContextVar("stop", default=None)


def run_until(stop: threading.Event, call: Callable[[], T]) -> T:
    """Once `stop` is set, `call` raises `CancelledError` before its next batch."""
    _stop.set(stop)
    return call()


def stop_if_cancelled() -> None:
    if (stop := _stop.get()) and stop.is_set():
        raise CancelledError
