"""Progress bars and notices. They go to standard error, which leaves standard output to results."""

import threading
from collections.abc import Iterable, Iterator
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


def track(items: Iterable[T], description: str, total: int, done: int = 0) -> Iterator[T]:
    """Shows a bar while `items` are used. Bars may nest, and each outermost one leaves a line, in a log file too."""
    with _changing:
        outermost = not _bars.tasks
        task = _bars.add_task(description, total=total, completed=done)
        _bars.start()
    try:
        for item in items:
            yield item
            _bars.advance(task)
        if outermost:
            console.print(f"{description}: {total} done in {_bars.tasks[0].elapsed:.1f} s")
    finally:
        with _changing:
            _bars.remove_task(task)
            if not _bars.tasks and not _bars.disable:
                _bars.stop()
