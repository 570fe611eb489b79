"""From what a reader lists to the takes that the settings choose, with one name for each class and speaker."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fl_aver.corpus.labels import classes_of, emotion_key, mapping_note
from fl_aver.corpus.names import matching, natural, some, speaker_key, spelling_key, spellings
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.utterance import NO_SPEAKER, UNLABELLED, Listing, Skipped, Utterance, grouped, names_speakers
from fl_aver.corpus.votes import by_majority, majority
from fl_aver.errors import UserError

_NO_EMOTION = "has no emotion"
_LEFT_OUT = " (left out)"


def select(corpus: Corpus, unlabelled: bool = False) -> Listing:
    """What the reader lists, narrowed to the chosen emotions and speakers. No recording is opened."""
    entries = list(corpus.read())
    own = Listing(
        tuple(entry for entry in entries if isinstance(entry, Utterance)),
        tuple(entry for entry in entries if isinstance(entry, Skipped)),
    )
    if parts := [entry for entry in entries if isinstance(entry, Listing)]:
        return _narrowed(corpus, _joined([own, *parts]), unlabelled)
    if corpus.keeps_copies:
        own = replace(own, utterances=tuple(replace(u, fixed_list=corpus.title) for u in own.utterances))
    classes = classes_of((u.emotion for u in own.utterances), corpus.labels) if own.utterances else {}
    named = _noted(_relabelled(_with_one_name_each(own), classes), *mapping_note(classes))
    named = _noted(named, *corpus.remarks(named.utterances))
    return _speakers_by_client(_narrowed(corpus, named, unlabelled))


def select_parts[Name: str](
    parts: Mapping[Name, Corpus], labels: Mapping[str, str | None] | None, place: str
) -> dict[Name, Listing]:
    """Selects from each part by its own settings, then maps the classes of all. `place` names a part in a message."""
    listings = {}
    for name, part in parts.items():
        try:
            listing = select(part)
        except UserError as error:
            raise UserError(f"{place.format(name)}: {error}") from error
        takes = tuple(
            replace(u, fixed_list=f"{name}/{u.fixed_list}") if u.fixed_list else u for u in listing.utterances
        )
        listings[name] = replace(listing, utterances=takes, notes=tuple(f"{name}: {note}" for note in listing.notes))
    classes = classes_of((u.emotion for each in listings.values() for u in each.utterances), labels, synonyms=False)
    return {name: _noted(_relabelled(each, classes), *mapping_note(classes)) for name, each in listings.items()}


def place_of(utterance: Utterance, modality: str = "audio") -> str:
    """Where a user finds it."""
    video = next(iter(utterance.video), None)
    file = (video if modality == "video" else None) or utterance.audio or video
    return f"{file}, {utterance.span} s" if file and utterance.span else str(file or utterance.id)


def nothing_left(corpus: Corpus, skipped: Sequence[Skipped]) -> UserError:
    problem = f"{corpus.title}: no usable utterance" + (f" in '{corpus.root}'." if corpus.root else ".")
    if not skipped:
        return UserError(f"{problem} {corpus.how_to_get}".strip())
    reason = Counter(entry.reason for entry in skipped).most_common(1)[0][0]
    example = next(entry.path for entry in skipped if entry.reason == reason)
    advice = corpus.how_to_get if reason == _NO_EMOTION else ""
    return UserError(f"{problem} {len(skipped):,} skipped, such as '{example}': {reason}. {advice}".strip())


def _joined(parts: Sequence[Listing]) -> Listing:
    return Listing(
        tuple(u for part in parts for u in part.utterances),
        tuple(entry for part in parts for entry in part.skipped),
        tuple(dict.fromkeys(note for part in parts for note in part.notes)),
        {take: cast for part in parts for take, cast in part.votes.items()},
    )


def _noted(listing: Listing, *notes: str) -> Listing:
    return replace(listing, notes=(*listing.notes, *notes))


def _relabelled(listing: Listing, classes: Mapping[str, str | None]) -> Listing:
    """A label that is left out still counts as a vote, and a take that it wins goes."""
    names = {label: f"{spelling_key(label)}{_LEFT_OUT}" if name is None else name for label, name in classes.items()}
    votes = {take: tuple(names.get(vote, vote) for vote in cast) for take, cast in listing.votes.items()}
    voted = by_majority(
        replace(listing, utterances=tuple(replace(u, emotion=names[u.emotion]) for u in listing.utterances))
    )
    kept = tuple(u for u in voted.utterances if not u.emotion.endswith(_LEFT_OUT))
    return replace(voted, utterances=kept, votes={**votes, **voted.votes})


def _with_one_name_each(listing: Listing) -> Listing:
    """Two people who are taken for one cost a little data. One who is taken for two flatters the score."""
    speakers = spellings((u.speaker for u in listing.utterances), key=speaker_key)
    clients = spellings(u.client for u in listing.utterances if u.client)
    renamed = tuple(
        replace(u, speaker=speakers[u.speaker], client=u.client and clients[u.client]) for u in listing.utterances
    )
    people = grouped(listing.utterances, lambda u: (u.client and clients[u.client], speakers[u.speaker]))
    written = (sorted({u.speaker for u in takes}, key=natural) for takes in people.values())
    merged = sorted(" = ".join(names) for names in written if len(set(map(spelling_key, names))) > 1)
    note = f"These names were taken as one speaker each: {some(merged)}. Rename any that are different people."
    return _noted(replace(listing, utterances=renamed), *[note] * bool(merged))


def _narrowed(corpus: Corpus, listing: Listing, unlabelled: bool) -> Listing:
    utterances, skipped = listing.utterances, listing.skipped
    if not unlabelled:
        skipped += tuple(
            Skipped(place_of(u), _why_unlabelled(u, listing)) for u in utterances if u.emotion == UNLABELLED
        )
        utterances = tuple(u for u in utterances if u.emotion != UNLABELLED)
    if not utterances:
        raise nothing_left(corpus, skipped)
    emotions = {u.emotion for u in utterances} - {UNLABELLED}
    speakers = {name for u in utterances for name in (u.speaker, _at_client(u))}
    if corpus.emotions is not None and emotions:
        emotions = matching(corpus.emotions, emotions, "dataset.emotions", emotion_key)
    if corpus.speakers is not None:
        speakers = matching(corpus.speakers, speakers, "dataset.speakers")
    emotions.add(UNLABELLED)
    chosen = tuple(u for u in utterances if u.emotion in emotions and speakers & {u.speaker, _at_client(u)})
    if not chosen:
        raise UserError("No utterance fits both dataset.emotions and dataset.speakers. Widen one, or set it to null.")
    # Ties stay among the votes, or the agreement would look better than it is.
    ids = {u.id for u in chosen}
    votes = {take: cast for take, cast in listing.votes.items() if take in ids or majority(cast) == UNLABELLED}
    return replace(listing, utterances=chosen, skipped=skipped, votes=votes)


def _why_unlabelled(utterance: Utterance, listing: Listing) -> str:
    votes = listing.votes.get(utterance.id)
    return f"its annotators are tied: {', '.join(votes)}" if votes else _NO_EMOTION


def _at_client(utterance: Utterance) -> str:
    client, speaker = utterance.client, utterance.speaker
    return (
        f"{client}/{speaker}" if client and speaker != NO_SPEAKER and not speaker.startswith(f"{client}/") else speaker
    )


def _speakers_by_client(listing: Listing) -> Listing:
    """Each site numbers its own people, so a name that two of them use is two people."""
    utterances = listing.utterances
    if not names_speakers(utterances) and any(u.audio or u.video for u in utterances):
        return _noted(
            listing,
            "No speakers are named, so one person may be in both training and test data. "
            "Name them with {speaker} in dataset.pattern, or in a manifest's column.",
        )
    held = Counter(speaker for speaker, _ in {(u.speaker, u.client) for u in utterances if u.client})
    shared = sorted((speaker for speaker, count in held.items() if count > 1 and speaker != NO_SPEAKER), key=natural)
    if not shared:
        return listing
    return _noted(
        replace(listing, utterances=tuple(replace(u, speaker=_at_client(u)) for u in utterances)),
        f"Speakers of one name at several clients ({some(shared, 5)}) were taken as different people. If they are "
        "the same people, the scores are too high: give each person one client.",
    )
