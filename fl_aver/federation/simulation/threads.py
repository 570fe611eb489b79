"""Runs clients side by side in threads, and hands back their results in order."""

import math
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import copy_context
from functools import partial

from fl_aver.processor import cores
from fl_aver.training.cancellation import run_until, stopping_at

# Each thread holds a network, an optimiser and a batch's activations.
MOST_AT_ONCE = {"cpu": 8, "cuda": 4}


def calls_at_once(calls: int, threads: int, device: str) -> int:
    """Three clients on two cores all run at once, since two and then one would leave a core idle."""
    slots = max(cores() // threads, 1)
    # The threads of one client wait for each other by spinning, so those must not share a core.
    at_once = math.ceil(calls / max(calls // slots, 1)) if threads == 1 else min(calls, slots)
    return min(calls if device == "cuda" else at_once, MOST_AT_ONCE[device])


class Threads:
    """The threads last, so that each builds its network once."""

    def __init__(self) -> None:
        self._threads = [ThreadPoolExecutor(1, "client") for _ in range(max(MOST_AT_ONCE.values()))]

    def run[T](self, calls: Sequence[Callable[[], T]], at_once: int) -> Iterator[T]:
        """Holds at most one result more than run at once. The first error stops the other calls and is raised."""
        if at_once == 1:
            yield from (call() for call in calls)
            return
        waiting, started = deque(calls), deque[Future[T]]()
        busy: dict[int, Future[T]] = {}
        stop = threading.Event()
        try:
            while waiting or started:
                for thread in range(at_once):
                    if thread in busy and busy[thread].done():
                        busy.pop(thread).result()
                    if thread not in busy and waiting and len(started) <= at_once:
                        call = partial(run_until, stop, waiting.popleft())
                        busy[thread] = self._threads[thread].submit(copy_context().run, call)
                        started.append(busy[thread])
                if started[0].done():
                    yield started.popleft().result()
                else:
                    wait(busy.values(), return_when=FIRST_COMPLETED)
        finally:
            stop.set()
            wait(busy.values())

    def close(self) -> None:
        for thread in self._threads:
            thread.shutdown()


@contextmanager
def meanwhile[T](call: Callable[[], T], threads: int) -> Iterator[Callable[[], T]]:
    """Yields a function that gives the result of `call`. A call of one thread runs beside the block's own work.

    An error in either stops the other.
    """
    if threads > 1:
        yield call
        return
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(copy_context().run, partial(run_until, stop, call))
        future.add_done_callback(lambda done: stop.set() if done.exception() else None)
        try:
            with stopping_at(stop):
                yield future.result
        except CancelledError:
            future.result()
            raise
        finally:
            stop.set()
