"""Lets a check, a front end and its perturbed copies share the work that they do on one recording."""

from collections.abc import Callable, Hashable, Iterator
from functools import wraps
from typing import Any, Concatenate

import numpy as np

from fl_aver.features.front_end import Recording


class Remembering:
    """A recording that decodes its sound once, and keeps the results of `remembered` functions while it lives."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._results: dict[Hashable, Any] = {}

    def sound(self, rate: int) -> np.ndarray:
        return self.once(("sound", rate), lambda: self._recording.sound(rate)).copy()

    def frames(self, every: float, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        return self._recording.frames(every, size)

    def text(self) -> str:
        return self._recording.text()

    def once[T](self, key: Hashable, work: Callable[[], T]) -> T:
        if key not in self._results:
            self._results[key] = work()
        return self._results[key]


def remembered[**P, T](work: Callable[Concatenate[Recording, P], T]) -> Callable[Concatenate[Recording, P], T]:
    """Callers share the result, so they must not change it."""

    @wraps(work)
    def recall(recording: Recording, /, *args: P.args, **kwargs: P.kwargs) -> T:
        if not isinstance(recording, Remembering):
            return work(recording, *args, **kwargs)
        return recording.once((work, args, *kwargs.items()), lambda: work(recording, *args, **kwargs))

    return recall
