"""Keeps spans that share any part of a recording from falling on both sides of a split."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate

from fl_aver.corpus.composition import Fold
from fl_aver.corpus.recordings import recordings_among
from fl_aver.corpus.utterance import Holding, Span, Utterance, grouped
from fl_aver.errors import UserError

_WHOLE = Span(0, math.inf)


def kept_apart(fold: Fold) -> Fold:
    """The test set stays as it was drawn. What overlaps it, at any client, is not used in this fold.

    A validation span gives way to the training spans that it overlaps, unless none would be left.
    """
    takes = [u for holding in fold.values() for u in holding.utterances]
    if not any(u.span for u in takes):
        return fold
    overlapping = partial(_overlapping, recordings_among(takes))
    tested = overlapping(u for holding in fold.values() for u in holding.test)
    trained = overlapping(u for holding in fold.values() for u in holding.train if not tested(u))
    validation = {}
    for name, holding in fold.items():
        untested = [u for u in holding.validation if not tested(u)]
        validation[name] = tuple([u for u in untested if not trained(u)] or untested)
    validated = overlapping(u for held in validation.values() for u in held)
    apart = {}
    for name, holding in fold.items():
        train = tuple(u for u in holding.train if not tested(u) and not validated(u))
        if holding.train and not train:
            raise UserError(
                f"Every training span of client '{name}' overlaps a span that is held out. "
                "Use spans that overlap less, or hold out whole recordings with the column 'subset'."
            )
        apart[name] = Holding(train, validation[name], holding.test)
    return apart


def _overlapping(
    recording_of: Callable[[Utterance], str], utterances: Iterable[Utterance]
) -> Callable[[Utterance], bool]:
    """A test of whether a take overlaps any of these."""
    starts, reach = {}, {}
    for recording, takes in grouped(utterances, recording_of).items():
        spans = sorted(u.span or _WHOLE for u in takes)
        starts[recording] = [span.start for span in spans]
        reach[recording] = list(accumulate((span.end for span in spans), max))

    def overlaps(utterance: Utterance) -> bool:
        recording, span = recording_of(utterance), utterance.span or _WHOLE
        earlier = bisect_left(starts.get(recording, ()), span.end)
        return bool(recording and earlier and reach[recording][earlier - 1] > span.start)

    return overlaps
