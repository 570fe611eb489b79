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
    return in_order(lambda take: (take[0], work(*take)), takes, threads or cores(), ahead=4)


def in_order[A, T](work: Callable[[A], T], items: Iterable[A], threads: int, ahead: int = 1) -> Iterator[T]:
    """Like `map`, on several threads. The caller's thread draws the items, at most `ahead` for each of the others."""
    if threads == 1:
        yield from map(work, items)
        return
    waiting: deque[Future[T]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            while waiting and (waiting[0].done() or len(waiting) > ahead * threads):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
