"""What a command sets up in its process. Searching libraries' objects for garbage would cost it about a second."""

import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager


def begin_command() -> None:
    atexit.register(_end_command)
    # Users' names are printed, and a redirect may be unable to encode them.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _end_command() -> None:
    # The last collection would only free memory that the system is about to take back.
    gc.freeze()
    # Triton would then list its objects as leaks. torchvision and transformers import it, through torch._dynamo.
    if "triton" in sys.modules:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


@contextmanager
def loading() -> Iterator[None]:
    """For a command's imports. What they make lasts as long as the process, so it is never searched for garbage."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
