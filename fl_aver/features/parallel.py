"""Work on many takes at once, with only a few of them in memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from fl_aver.corpus.utterance import Utterance
from fl_aver.features.front_end import Recording
from fl_aver.processor import cores


def for_each[T](
    work: Callable[[Utterance, Recording], T], takes: Iterable[tuple[Utterance, Recording]], threads: int | None = None
) -> Iterator[tuple[Utterance, T]]:
    """Each take with its result, in order. One take per thread, and by default one thread per core."""
    workers = threads or cores()
    waiting: deque[tuple[Utterance, Future[T]]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for utterance, recording in takes:
            waiting.append((utterance, pool.submit(work, utterance, recording)))
            if len(waiting) > 4 * workers:
                finished, future = waiting.popleft()
                yield finished, future.result()
        yield from ((finished, future.result()) for finished, future in waiting)
