"""Takes that several annotators have judged: the majority's label, and how well they agree."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from fl_aver.corpus.utterance import UNLABELLED, Listing, grouped

Votes = Sequence[str]


def by_majority(listing: Listing) -> Listing:
    """One utterance for each take that is listed once per annotator. A tie leaves it unlabelled."""
    takes = grouped(listing.utterances, lambda u: (u.id, u.speaker, u.client, u.audio, u.video))
    utterances, votes = [], {}
    for rows in takes.values():
        if not any(row.annotator for row in rows):
            utterances += rows
            continue
        # An empty label is no vote, and a row that was entered twice is one.
        cast = tuple(sorted(emotion for _, emotion in {(u.annotator, u.emotion) for u in rows} if emotion))
        text, subset = (
            next(filter(None, column), None) for column in zip(*((u.text, u.subset) for u in rows), strict=True)
        )
        utterances.append(replace(rows[0], emotion=majority(cast), annotator=None, text=text, subset=subset))
        if len(cast) > 1:
            votes[rows[0].id] = cast
    return replace(listing, utterances=tuple(utterances), votes=votes)


def majority(votes: Votes) -> str:
    """The label with the most votes, or UNLABELLED if two share the lead."""
    leaders = _leaders(Counter(votes))
    return leaders[0] if len(leaders) == 1 else UNLABELLED


def agreement(takes: Collection[Votes]) -> dict[str, Any] | None:
    """`pairs` is the share of pairs of votes on a take that agree, and `alpha` is Krippendorff's.

    `annotator_uar` scores each vote against the majority of the other votes, as a model is scored against all.
    """
    if not takes:
        return None
    counts = [Counter(votes) for votes in takes]
    overall = Counter(vote for votes in takes for vote in votes)
    observed = fmean([_agreeing(count) for count in counts], [count.total() for count in counts])
    expected = _agreeing(overall)
    hits: dict[str, list[bool]] = {}
    for count in counts:
        for vote in count.elements():
            if len(others := _leaders(count - Counter([vote]))) == 1:
                hits.setdefault(others[0], []).append(vote == others[0])
    return {
        "takes": len(takes),
        "ties": sum(majority(votes) == UNLABELLED for votes in takes),
        "pairs": observed,
        "alpha": (observed - expected) / (1 - expected) if expected < 1 else None,
        "annotator_uar": fmean(map(fmean, hits.values())) if hits else None,
    }


def agreement_note(takes: Collection[Votes]) -> tuple[str, ...]:
    if (found := agreement(takes)) is None:
        return ()
    alpha = "" if found["alpha"] is None else f" (Krippendorff's alpha {found['alpha']:.2f})"
    uar = found["annotator_uar"]
    return (
        f"Several annotators judged {found['takes']:,} takes, and any two agree on {found['pairs']:.1%}{alpha}. "
        + ("" if uar is None else f"One annotator scores a UAR of {uar:.1%} against the others' majority. ")
        + f"The label with the most votes is used, and ties are set aside: there were {found['ties']:,}.",
    )


def _leaders(count: Counter[str]) -> list[str]:
    return [label for label, votes in count.items() if votes == max(count.values())]


def _agreeing(count: Counter[str]) -> float:
    return sum(votes * (votes - 1) for votes in count.values()) / (count.total() * (count.total() - 1))
