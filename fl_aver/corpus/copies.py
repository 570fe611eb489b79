"""What becomes of takes that are one recording."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from fl_aver.corpus.names import natural, some
from fl_aver.corpus.selection import place_of
from fl_aver.corpus.tree import LOSSLESS, suffix
from fl_aver.corpus.utterance import UNLABELLED, Listing, Skipped, Utterance, grouped
from fl_aver.errors import UserError


def without_copies(listing: Listing, identity: Callable[[Utterance], Hashable]) -> Listing:
    """Keeps one of the utterances of each identity, or none if they are filed differently. None is no identity."""
    skipped, notes = list(listing.skipped), list(listing.notes)
    dropped: set[int] = set()
    between_sites: list[list[Utterance]] = []
    for key, copies in grouped(listing.utterances, identity).items():
        if key is None or len(copies) == 1 or in_one_fixed_list(copies):
            continue
        if len({u.client for u in copies} - {None}) > 1:
            between_sites.append(copies)
        original, reason = _original(copies)
        dropped.update(id(u) for u in copies if u is not original)
        skipped.extend(Skipped(place_of(u), reason) for u in copies if u is not original)
    kept = tuple(u for u in listing.utterances if id(u) not in dropped)
    if between_sites:
        notes.append(_shared_by_sites(between_sites, kept))
    return replace(listing, utterances=kept, skipped=tuple(skipped), notes=tuple(notes))


def in_one_fixed_list(utterances: Sequence[Utterance]) -> bool:
    """Copies stay within such a list, but never between two, where they would be both trained and tested on."""
    lists = {utterance.fixed_list for utterance in utterances}
    return len(lists) == 1 and None not in lists


def _original(copies: Sequence[Utterance]) -> tuple[Utterance | None, str]:
    """The one to keep, and why the others go."""
    labelled = [u for u in copies if u.emotion != UNLABELLED] or copies
    filings = {f"{u.speaker}/{u.emotion}" for u in labelled}
    if len(clients := {u.client for u in copies if u.client}) > 1:
        return None, f"the same recording is held by {' and '.join(sorted(clients)[:2])}; leave it to one of them"
    one_file = len({(u.audio, u.video, u.span) for u in copies}) == 1
    if len(filings) == 1:
        # Of equals, the one that the reader listed first.
        best = max(labelled, key=lambda u: (len(u.content), bool(u.audio and suffix(u.audio) in LOSSLESS)))
        if one_file and (best.audio or best.video):
            return best, "it is listed more than once, and used once; for spans add the columns 'start' and 'end'"
        return best, f"a copy of {best.id}"
    as_what = " and ".join(sorted(filings)[:2])
    if one_file:
        return None, (
            f"it is listed as {as_what}; for votes add a column 'annotator', for spans the columns 'start' and 'end', "
            "or else remove the wrong one"
        )
    return None, f"the same recording is filed as {as_what}; remove the wrong one"


def _shared_by_sites(families: Sequence[Sequence[Utterance]], kept: Sequence[Utterance]) -> str:
    sites = {u.client for copies in families for u in copies if u.client}
    example = " and ".join(u.id for u in families[0][:2])
    shared = f"{len(families):,} recording(s) are held by more than one site ({some(sorted(sites, key=natural))})"
    if emptied := sorted(sites - {u.client for u in kept}, key=natural):
        raise UserError(
            f"{shared}, such as {example}, and site '{emptied[0]}' has no others. A model would be tested on what "
            "it was trained on. Leave each recording to one site."
        )
    return f"{shared}. They were set aside, since a model would have been tested on what it was trained on."
