"""Runs a front end over many takes at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from fl_aver.corpus.utterance import Utterance
from fl_aver.features.front_end import BrokenMedia, FrontEnd, NoSignal, Recording
from fl_aver.features.media import recordings_of
from fl_aver.features.parallel import for_each
from fl_aver.features.remembering import Remembering
from fl_aver.features.shards import Extracted
from fl_aver.processor import torch_threads

# Takes the batches that were cut from a take, and gives a row for each window, or nothing if there is none.
type WindowsOf = Callable[[Iterable[np.ndarray]], np.ndarray | None]


def extract(
    front_end: FrontEnd,
    windows_of: WindowsOf,
    utterances: Sequence[Utterance],
    with_copies: bool = True,
    threads: int | None = None,
) -> Iterator[tuple[Utterance, Extracted | BrokenMedia]]:
    """One take per core and one thread per take, so that a take's bits depend on nothing but the take."""
    work = partial(_extract_one, front_end, windows_of, with_copies)
    with torch_threads(1), threadpool_limits(1, "blas"):
        yield from for_each(work, recordings_of(utterances, [front_end.modality]), threads)


def _extract_one(
    front_end: FrontEnd, windows_of: WindowsOf, with_copies: bool, utterance: Utterance, recording: Recording
) -> Extracted | BrokenMedia:
    content, recording = utterance.content[front_end.modality], Remembering(recording)
    try:
        windows = windows_of(front_end.cut(recording))
        if windows is None:
            raise NoSignal(f"no {front_end.modality}")
        copies = windows_of(front_end.cut_copies(recording)) if with_copies else None
    except NoSignal as absence:
        return Extracted(content, None, reason=str(absence))
    except BrokenMedia as damage:
        return damage
    if copies is None:
        return Extracted(content, windows)
    return Extracted(content, np.concatenate([windows, copies]), copies=len(copies))
