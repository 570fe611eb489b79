"""Drawing held-out utterances and speakers. Each draw gives the ids of what it holds out."""

import math
from collections.abc import Collection, Iterable, Sequence
from fractions import Fraction

import numpy as np

from fl_aver.corpus.utterance import Utterance, grouped


def shuffled[T](items: Iterable[T], stream: np.random.Generator) -> list[T]:
    listed = list(items)
    return [listed[index] for index in stream.permutation(len(listed))]


def speakers_of(utterances: Iterable[Utterance]) -> list[str]:
    return sorted({utterance.speaker for utterance in utterances})


def spoken_by(utterances: Iterable[Utterance], speakers: Collection[str]) -> set[str]:
    chosen = set(speakers)
    return {utterance.id for utterance in utterances if utterance.speaker in chosen}


def nearest(count: float) -> int:
    return math.floor(count + 0.5)


def draw_takes(utterances: Sequence[Utterance], share: float, stream: np.random.Generator) -> set[str]:
    """Every (1 / share)th take in a line, so each speaker, and each of their emotions, gives its share within one."""
    if share == 0:
        return set()
    # Whole numbers, since a rounding error would now and then draw two of five takes at 0.2.
    step, period = Fraction(share).limit_denominator(10**6).as_integer_ratio()
    position = int(stream.integers(period))
    held = set()
    for takes in _lined_up(utterances, stream):
        drawn = [u.id for index, u in enumerate(takes, 1) if (position + index * step) % period < step]
        held.update(drawn or [takes[0].id])
        position += len(takes) * step
    return _sparing_the_last(utterances, held)


def fold_takes(utterances: Sequence[Utterance], folds: int, stream: np.random.Generator) -> list[set[str]]:
    line = [utterance.id for takes in _lined_up(utterances, stream) for utterance in takes]
    return [_sparing_the_last(utterances, set(line[fold::folds])) for fold in range(folds)]


def draw_speakers(utterances: Sequence[Utterance], share: float, stream: np.random.Generator) -> set[str]:
    """Empty where the share comes to no whole speaker, or would leave an emotion without a take to train on."""
    speakers = shuffled(speakers_of(utterances), stream)
    held = spoken_by(utterances, speakers[: nearest(share * len(speakers))])
    remaining = {u.emotion for u in utterances if u.id not in held}
    return held if remaining == {u.emotion for u in utterances} else set()


def _lined_up(utterances: Sequence[Utterance], stream: np.random.Generator) -> list[list[Utterance]]:
    """Each speaker's takes, with those of one emotion side by side, and otherwise in random order."""
    lines = []
    for takes in grouped(shuffled(utterances, stream), lambda u: u.speaker).values():
        emotions = shuffled(grouped(takes, lambda u: u.emotion).values(), stream)
        lines.append([utterance for emotion in emotions for utterance in emotion])
    return lines


def _sparing_the_last(utterances: Sequence[Utterance], held: set[str]) -> set[str]:
    """Every speaker and every emotion keeps a take to train on."""
    for key in (lambda u: u.emotion, lambda u: u.speaker):
        for takes in grouped(utterances, key).values():
            if all(utterance.id in held for utterance in takes):
                held.remove(takes[0].id)
    return held
