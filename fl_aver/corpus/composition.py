"""Joining the parts of a composed corpus. It follows the split, so that no part is on both sides."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle

import numpy as np

from fl_aver.corpus.composed import take_id
from fl_aver.corpus.sampling import draw_speakers, draw_takes, shuffled
from fl_aver.corpus.splits import SpeakerIndependent, Split
from fl_aver.corpus.utterance import MODALITIES, SUBSETS, Holding, Utterance, grouped
from fl_aver.hashing import random_stream

Fold = dict[str, Holding]


def separate(parts: Sequence[Utterance]) -> tuple[list[Utterance], list[list[Utterance]]]:
    """The leading parts, and the parts of each other modality."""
    by_modality = grouped(parts, lambda part: next(iter(part.content)))
    leads, *others = (by_modality[modality] for modality in MODALITIES if modality in by_modality)
    return leads, others


def compose(folds: Sequence[Fold], others: Sequence[Sequence[Utterance]], split: Split, seed: int) -> list[Fold]:
    """Adds to each lead one part of each other modality, of its emotion and from its side of the split."""
    composed = []
    for index, fold in enumerate(folds):
        stream = random_stream("composition", seed, index)
        leads = _pooled(fold.values())
        joined = {lead.id: lead for lead in leads.utterances}
        for parts in others:
            pool = _split_like(leads, parts, split, stream)
            for subset in SUBSETS:
                offered = grouped(shuffled(pool.subset(subset), stream), lambda part: part.emotion)
                for emotion, takes in grouped(leads.subset(subset), lambda lead: lead.emotion).items():
                    # Too few parts are used again; with none, the utterance lacks this modality.
                    for lead, part in zip(takes, cycle(offered.get(emotion, ()))):
                        joined[lead.id] = _with_part(joined[lead.id], part)
        composed.append(
            {
                name: Holding(*(tuple(joined[lead.id] for lead in holding.subset(subset)) for subset in SUBSETS))
                for name, holding in fold.items()
            }
        )
    return composed


def _pooled(holdings: Iterable[Holding]) -> Holding:
    listed = list(holdings)
    by_id = ({u.id: u for holding in listed for u in holding.subset(subset)} for subset in SUBSETS)
    return Holding(*(tuple(takes[name] for name in sorted(takes)) for takes in by_id))


def _split_like(leads: Holding, parts: Sequence[Utterance], split: Split, stream: np.random.Generator) -> Holding:
    # Equal texts are one part here.
    distinct = list({tuple(part.content.values()): part for part in parts}.values())
    side = {(take_id(lead), lead.speaker): subset for subset in SUBSETS for lead in leads.subset(subset)}
    sides = grouped(distinct, lambda part: side.get((take_id(part), part.speaker)))
    if set(sides) != {None}:
        # The parts come from the leads' own corpus, so a take's face goes where its voice went.
        return Holding(*(tuple(sides.get(subset, ())) for subset in SUBSETS))

    def halves(takes: Sequence[Utterance], share: float) -> tuple[tuple[Utterance, ...], tuple[Utterance, ...]]:
        held = draw_speakers(takes, share, stream) if isinstance(split, SpeakerIndependent) else set()
        held = held or draw_takes(takes, share, stream)
        return tuple(u for u in takes if u.id not in held), tuple(u for u in takes if u.id in held)

    rest, test = halves(distinct, len(leads.test) / len(leads.utterances))
    return Holding(*halves(rest, split.validation), test)


def _with_part(utterance: Utterance, part: Utterance) -> Utterance:
    (modality,) = part.content
    return replace(utterance, content={**utterance.content, **part.content}, **{modality: getattr(part, modality)})
