"""Cuts many spans from a long recording in one walk through it, holding only those that are under way.

Sound is decoded from the start, since a seek is inexact in some formats, and some decoders carry a state along.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import takewhile
from pathlib import Path

import av
import numpy as np

from fl_aver.corpus.utterance import Span
from fl_aver.features.container import RECORDING, TAKE, TooLong, duration, opened
from fl_aver.features.decoding import Chunk, joined, sound_chunks, timed_frames
from fl_aver.features.front_end import BrokenMedia
from fl_aver.features.signals import CLOCK_TOLERANCE, Decoded
from fl_aver.features.thinning import Slots

# Mono samples and their rate.
Sound = tuple[np.ndarray, int]
Frames = list[tuple[float, Decoded]]

# The decoded pictures that one span may hold. Past this, it keeps fewer a second.
SPAN_BYTES = 200e6
# The seconds by which a span may end after its recording, as when its times were rounded up.
OVERSHOOT = 1.0


def sound_in(path: Path, spans: Sequence[Span]) -> Iterator[Sound | BrokenMedia]:
    """For each span, in their order, which is that of their starts: its sound, or why it cannot be read."""
    walk: _Walk[Chunk] = _Walk(path, spans)

    def cut() -> Iterator[float]:
        for time, rate, samples in sound_chunks(path, RECORDING, walk.is_due):
            end = time + samples.shape[1] / rate
            for part in walk.begun(end):
                first, last = (max(0, round((edge - time) * rate)) for edge in part.span)
                if (piece := samples[:, first:last]).size:
                    part.pieces.append(Chunk(time + first / rate, rate, piece))
            yield end

    for chunks in walk.finished(cut()):
        try:
            yield joined(intact(chunks))
        except BrokenMedia as damage:
            yield damage


def frames_in(path: Path, spans: Sequence[Span], every: float, threads: int = 1) -> Iterator[Frames | BrokenMedia]:
    """The same for pictures: those that a file cut to each span would give, one per `every` seconds."""
    walk: _Walk[tuple[float, Decoded]] = _Walk(path, spans)

    def cut() -> Iterator[float]:
        with opened(path, RECORDING) as media:
            track = media.picture_track()

            def showing(time: float) -> Iterator[tuple[_Part[tuple[float, Decoded]], Slots]]:
                for part in walk.begun(time + CLOCK_TOLERANCE):
                    if time + CLOCK_TOLERANCE < part.span.end:
                        seconds = part.span.end - part.span.start
                        part.slots = part.slots or Slots(affordable_step(track, seconds, every, SPAN_BYTES))
                        yield part, part.slots

            def wanted(due: float) -> bool:
                return any(slots.may_choose(due) for _, slots in showing(due))

            for time, frame in timed_frames(media, wanted, threads):
                for part, slots in showing(time):
                    if slots.chooses(time):
                        part.pieces.append((time, frame))
                yield time + CLOCK_TOLERANCE

    return walk.finished(cut())


def intact[T](outcome: T | BrokenMedia) -> T:
    if isinstance(outcome, BrokenMedia):
        raise BrokenMedia(str(outcome))
    return outcome


def affordable_step(track: av.VideoStream | None, seconds: float, step: float, most_bytes: float) -> float:
    """The time between kept frames: `step`, doubled until those of so many seconds fit in memory."""
    frame_bytes = 1.5 * track.cctx.width * track.cctx.height if track else 0
    while step < seconds and frame_bytes * seconds / step > most_bytes:
        step *= 2
    return step


@dataclass
class _Part[T]:
    span: Span
    pieces: list[T] = field(default_factory=list)
    slots: Slots | None = None


class _Walk[T]:
    """The spans of one track that have not been handed on yet."""

    def __init__(self, path: Path, spans: Iterable[Span]) -> None:
        self._spans = list(spans)
        self._waiting: deque[_Part[T]] = deque(_Part(span) for span in self._spans if not _too_long(span))
        self._duration: Callable[[], float] = cache(lambda: duration(path))

    def is_due(self, time: float) -> bool:
        return bool(self._waiting) and self._waiting[0].span.start <= time

    def begun(self, time: float) -> Iterator[_Part[T]]:
        return takewhile(lambda part: part.span.start <= time, self._waiting)

    def finished(self, progress: Iterator[float]) -> Iterator[list[T] | BrokenMedia]:
        """Each span's pieces. Every step of `progress` adds to them, and tells how far the track has been read."""
        reached, failure = 0.0, None
        for span in self._spans:
            if _too_long(span):
                yield TooLong(TAKE)
                continue
            try:
                if reached < span.end and not failure:
                    reached = next((time for time in progress if time >= span.end), reached)
                late = reached < span.end and not failure and self._outside(span)
            except BrokenMedia as damage:
                failure, late = damage, False
            pieces = self._waiting.popleft().pieces
            if late:
                yield BrokenMedia(
                    f"the recording ends at {self._duration():.1f} s; give times in seconds or as h:mm:ss"
                )
            else:
                yield failure if failure and reached < span.end else pieces

    def _outside(self, span: Span) -> bool:
        return span.start >= self._duration() or span.end > self._duration() + OVERSHOOT


def _too_long(span: Span) -> bool:
    return span.end - span.start > TAKE.seconds
