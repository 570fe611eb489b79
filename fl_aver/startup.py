"""Keeps the garbage collector away from what libraries define: searching that costs a command about a second."""

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager


def exit_quickly() -> None:
    """The last collection would only free memory that the system is about to take back."""
    atexit.register(gc.freeze)


@contextmanager
def loading() -> Iterator[None]:
    """For a command's imports. What they make lasts as long as the process, so it is never searched for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
