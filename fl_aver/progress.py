"""Progress bars and notices. They go to standard error, which leaves standard output to results."""

import threading
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from time import perf_counter
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

T = TypeVar("T")

console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

_bars = Progress(
    TextColumn("{task.description}", markup=False),
    BarColumn(),
    MofNCompleteColumn(),
    TimeRemainingColumn(),
    console=console,
    refresh_per_second=2,
    redirect_stdout=False,
    transient=True,
    disable=not (console.is_terminal or console.is_jupyter),
)
_changing = threading.Lock()
# Bars of work that runs side by side are not nested.
_nested = ContextVar("nested", default=False)


def track(items: Iterable[T], description: str, total: int, done: int = 0) -> Iterator[T]:
    """Shows a bar while `items` are used. Bars may nest, and each outermost one leaves a line, in a log file too."""
    outermost, start = not _nested.get(), perf_counter()
    _nested.set(True)
    with _changing:
        task = _bars.add_task(description, total=total, completed=done)
        _bars.start()
    try:
        for item in items:
            yield item
            _bars.advance(task)
        if outermost:
            console.print(f"{description}: {total} done in {perf_counter() - start:.1f} s")
    finally:
        _nested.set(not outermost)
        with _changing:
            _bars.remove_task(task)
            if not _bars.tasks and not _bars.disable:
                _bars.stop()
