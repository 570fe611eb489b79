"""Progress bars and notices. They go to standard error, which leaves standard output to results."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from time import perf_counter

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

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

# Slower work always leaves its line, so that a log shows that a long study is alive.
_QUICK_SECONDS = 30


@dataclass
class _Repeats:
    seen: set[str] = field(default_factory=set)
    merged: list[str] = field(default_factory=list)


_repeats: ContextVar[_Repeats | None] = ContextVar("repeats", default=None)


@contextmanager
def merging_repeats(work: str) -> Iterator[None]:
    """Quick bars whose description has had a line share one at the end, which counts them as `work`."""
    token = _repeats.set(repeats := _Repeats())
    try:
        yield
    finally:
        _repeats.reset(token)
    if repeats.merged:
        console.print(f"{work}: {len(repeats.merged)} done")


def track[T](items: Iterable[T], description: str, total: int, done: int = 0) -> Iterator[T]:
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
            _leave_line(description, total, perf_counter() - start)
    finally:
        _nested.set(not outermost)
        with _changing:
            _bars.remove_task(task)
            if not _bars.tasks and not _bars.disable:
                _bars.stop()


def _leave_line(description: str, total: int, seconds: float) -> None:
    if repeats := _repeats.get():
        if description in repeats.seen and seconds < _QUICK_SECONDS:
            repeats.merged.append(description)
            return
        repeats.seen.add(description)
    console.print(f"{description}: {total} done in {seconds:.1f} s")
