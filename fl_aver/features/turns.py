"""Cuts a long recording into turns of speech, at its pauses."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from fl_aver.corpus.times import span_take
from fl_aver.corpus.utterance import Span, Utterance
from fl_aver.features.front_end import NoSignal, Recording
from fl_aver.features.media import duration, recordings_of, stretches
from fl_aver.features.speech import FRAME_SECONDS, MUTED, REACH, SILENCE, STEADY, frame_levels
from fl_aver.features.voice import RATE, speech_stretches

# All in seconds. A shorter pause does not end a turn, unless the turn would be longer than the longest.
PAUSE, LONGEST, SHORTEST = 0.5, 15.0, 0.2
_BLOCK, _BREATH = 60.0, 0.1
# A face shows an emotion for about so long before and after the words.
_EXPRESSION = 0.8
# A change from frame to frame is a cut if it is so many times the largest during the words.
_CUT, _THUMBNAIL = 2.0, (32, 32)
# In decibels below the loudest frame. Whatever is louder is never taken for the room's noise.
_SURELY_SOUND = 20.0


def turns_in(path: Path, pause: float = PAUSE, voices_only: bool = True) -> list[Span]:
    """Without `voices_only`, any sound makes a turn."""
    heard: list[Span] = []
    length = 0.0
    for start, end, block in stretches(path, _BLOCK, sound_only=True):
        length = end
        with suppress(NoSignal):
            heard += [Span(start + a, start + b) for a, b in _speech(block.sound(RATE), voices_only)]
    turns = [turn for run in _runs(heard, pause) for turn in _short_enough(run) if turn.end - turn.start >= SHORTEST]
    return _widened(turns, REACH, length)


def turn_takes(
    path: Path, modalities: Collection[str], pause: float = PAUSE, voices_only: bool = True, threads: int = 1
) -> Iterator[tuple[Utterance, Recording]]:
    """Each turn with its recording, of which `modalities` are read ahead."""
    if not (turns := turns_in(path, pause, voices_only)):
        return
    around = _widened(turns, _EXPRESSION - REACH, max(duration(path), turns[-1].end))
    sounds = recordings_of((span_take(path, span) for span in turns), {"audio"} & {*modalities})
    sights = recordings_of((span_take(path, span) for span in around), {"video"} & {*modalities}, threads)
    for (take, heard), (_, seen) in zip(sounds, sights, strict=True):
        yield take, _Turn(heard, seen)


class _Turn:
    def __init__(self, heard: Recording, seen: Recording) -> None:
        self._heard, self._seen = heard, seen

    def sound(self, rate: int) -> np.ndarray:
        return self._heard.sound(rate)

    def frames(self, every: float, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        thumbnails = np.array(list(self._seen.frames(every, _THUMBNAIL)), np.float32)
        return islice(self._seen.frames(every, size), *_one_shot(thumbnails, math.ceil(_EXPRESSION / every)))

    def text(self) -> str:
        return self._heard.text()


def _one_shot(thumbnails: np.ndarray, margin: int) -> tuple[int, int]:
    """The first frame and the one after the last, without those in the margins that lie beyond a cut in the film."""
    # Sorted, the colours change little when somebody moves.
    colours = np.sort(thumbnails.reshape(len(thumbnails), -1, 3), axis=1)
    changes = np.abs(np.diff(colours, axis=0)).mean(axis=(1, 2))
    margin = min(margin, len(changes) // 3)
    usual = changes[margin : len(changes) - margin].max(initial=1)
    cuts = np.flatnonzero(changes > _CUT * usual) + 1
    return int(cuts.max(initial=0, where=cuts <= margin)), int(cuts.min(initial=len(thumbnails), where=cuts > margin))


def _widened(turns: Sequence[Span], margin: float, length: float) -> list[Span]:
    """Two turns share the pause between them."""
    edges = [0.0, *((before.end + after.start) / 2 for before, after in pairwise(turns)), length]
    return [
        Span(round(max(turn.start - margin, first), 3), round(min(turn.end + margin, last), 3))
        for turn, (first, last) in zip(turns, pairwise(edges), strict=False)
    ]


def _speech(samples: np.ndarray, voices_only: bool) -> Iterator[Span]:
    """The detector hears each sound by itself, or it would miss a soft voice beside a loud one."""
    sounds = _sounds(samples)
    if not voices_only:
        yield from sounds
        return
    for run in _runs(sounds, 2 * REACH):
        start = max(run[0].start - REACH, 0)
        part = samples[round(start * RATE) : round((run[-1].end + REACH) * RATE)]
        for first, last in speech_stretches(part, _BREATH):
            # The detector lingers after a voice, which would shorten the pause.
            cut = (Span(max(sound.start, start + first), min(sound.end, start + last)) for sound in run)
            yield from (span for span in cut if span.start < span.end)


def _sounds(samples: np.ndarray) -> list[Span]:
    levels = frame_levels(samples, RATE)
    if (peak := levels.max(initial=MUTED)) < SILENCE:
        return []
    room = np.percentile(levels[levels > MUTED], 10)
    loud = levels > min(room + STEADY, peak - _SURELY_SOUND)
    changes = np.flatnonzero(np.diff(loud, prepend=False, append=False)) * FRAME_SECONDS
    return [Span(*pair) for pair in changes.reshape(-1, 2).tolist()]


def _runs(spans: Sequence[Span], pause: float) -> list[list[Span]]:
    runs: list[list[Span]] = []
    for span in spans:
        if runs and span.start - runs[-1][-1].end < pause:
            runs[-1].append(span)
        else:
            runs.append([span])
    return runs


def _short_enough(run: Sequence[Span]) -> Iterator[Span]:
    """Cuts at the longest pause that is not near an end, or failing that into equal parts."""
    start, end = run[0].start, run[-1].end
    margin = (end - start) / 5
    inner = [at for at in range(1, len(run)) if start + margin < run[at].start and run[at - 1].end < end - margin]
    if end - start > LONGEST and inner:
        cut = max(inner, key=lambda at: run[at].start - run[at - 1].end)
        yield from _short_enough(run[:cut])
        yield from _short_enough(run[cut:])
    else:
        yield from map(Span._make, pairwise(np.linspace(start, end, math.ceil((end - start) / LONGEST) + 1).tolist()))
