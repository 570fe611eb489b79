"""Joining the parts of a composed corpus. It follows the split, so that no part is on both sides."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import cycle
from operator import attrgetter

import numpy as np

from fl_aver.corpus.composed import take_id
from fl_aver.corpus.sampling import draw_speakers, draw_takes, shuffled
from fl_aver.corpus.splits import SpeakerIndependent, Split
from fl_aver.corpus.utterance import MODALITIES, SUBSETS, Holding, Utterance, grouped
from fl_aver.errors import UserError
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
            # Equal texts are one part here.
            distinct = list({tuple(part.content.values()): part for part in parts}.values())
            kin = _split_as_leads(leads, distinct)
            pool = kin or _split_apart(leads, distinct, split, stream)
            # A speaker's face stays with their voice, and so with their client.
            match = attrgetter("speaker", "emotion") if kin else attrgetter("emotion")
            for subset in SUBSETS:
                offered = grouped(shuffled(pool.subset(subset), stream), match)
                for key, takes in grouped(leads.subset(subset), match).items():
                    # Too few parts are used again; with none, the utterance lacks this modality.
                    for lead, part in zip(takes, cycle(offered.get(key, ()))):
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


def _split_as_leads(leads: Holding, parts: Sequence[Utterance]) -> Holding | None:
    """Where the parts come from the leads' own corpus, a take's face goes to the side that its voice went to."""
    side = {(take_id(lead), lead.speaker): subset for subset in SUBSETS for lead in leads.subset(subset)}
    sides = grouped(parts, lambda part: side.get((take_id(part), part.speaker)))
    return None if set(sides) == {None} else Holding(*(tuple(sides.get(subset, ())) for subset in SUBSETS))


def _split_apart(leads: Holding, parts: Sequence[Utterance], split: Split, stream: np.random.Generator) -> Holding:
    def halves(takes: Sequence[Utterance], share: float) -> tuple[tuple[Utterance, ...], tuple[Utterance, ...]]:
        held = draw_speakers(takes, share, stream) if isinstance(split, SpeakerIndependent) else set()
        held = held or draw_takes(takes, share, stream)
        return tuple(u for u in takes if u.id not in held), tuple(u for u in takes if u.id in held)

    rest, test = halves(parts, len(leads.test) / len(leads.utterances))
    return Holding(*halves(rest, split.validation), test)


def _with_part(utterance: Utterance, part: Utterance) -> Utterance:
    (modality,) = part.content
    if (utterance.span or part.span) and modality != "text":
        raise UserError("dataset=composed cannot join a voice and a face that are spans. Cut them into files first.")
    return replace(utterance, content={**utterance.content, **part.content}, **{modality: getattr(part, modality)})
