"""From a corpus reader to a checked list of distinct utterances."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from fl_aver.corpus.copies import without_copies
from fl_aver.corpus.digests import digest_files
from fl_aver.corpus.names import natural, printable
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.selection import nothing_left, select
from fl_aver.corpus.utterance import Listing, Modality, Skipped, Utterance, grouped
from fl_aver.corpus.votes import agreement_note
from fl_aver.hashing import digest


def load_corpus(corpus: Corpus, cache_dir: Path, unlabelled: bool = False) -> Listing:
    """The selected utterances, sorted by id, with their `content`; and what was left out. Nothing is decoded.

    Takes without a label are set aside, unless `unlabelled` asks for them. Their emotion is then UNLABELLED.
    """
    listing = select(corpus, unlabelled)
    paths = dict.fromkeys(path for utterance in listing.utterances for path in _files(utterance))
    digests = digest_files(paths, memo_file(corpus, cache_dir))
    skipped = [*listing.skipped, *(result for result in digests.values() if isinstance(result, Skipped))]
    intact = {path: result for path, result in digests.items() if isinstance(result, str)}

    utterances = []
    for listed in listing.utterances:
        if (utterance := _with_content(listed, intact)).content:
            utterances.append(utterance)
        elif not _files(listed):
            skipped.append(Skipped(listed.id, "has no audio, video or text"))
    listing = replace(listing, utterances=tuple(utterances), skipped=tuple(skipped))
    for identity in (lambda u: u.content.get("audio"), lambda u: u.content.get("video"), _written_identity):
        listing = without_copies(listing, identity)
    if not listing.utterances:
        raise nothing_left(corpus, listing.skipped)
    distinct = {Skipped(printable(entry.path), entry.reason) for entry in listing.skipped}
    return replace(
        listing,
        utterances=tuple(sorted(_with_unique_ids(listing.utterances), key=lambda utterance: utterance.id)),
        skipped=tuple(sorted(distinct, key=lambda entry: (natural(entry.path), entry.reason))),
        notes=(*listing.notes, *agreement_note(listing.votes.values())),
    )


def memo_file(corpus: Corpus, cache_dir: Path, *topic: str) -> Path:
    return cache_dir / "digests" / f"{digest(corpus.title, str(corpus.root), *topic)}.json"


def _files(utterance: Utterance) -> tuple[Path, ...]:
    return (utterance.audio, *utterance.video) if utterance.audio else utterance.video


def _with_content(utterance: Utterance, digests: Mapping[Path, str]) -> Utterance:
    """Keeps what is left of an utterance without its defective files."""
    audio = utterance.audio if utterance.audio in digests else None
    video = tuple(path for path in utterance.video if path in digests)
    text = (utterance.text or "").strip() or None
    content: dict[Modality, str] = {}
    if audio:
        content["audio"] = digests[audio]
    if video:
        content["video"] = digests[video[0]] if len(video) == 1 else digest([digests[path] for path in video])
    if utterance.span:
        content = {name: f"{whole}@{utterance.span.start}-{utterance.span.end}" for name, whole in content.items()}
    if text:
        content["text"] = digest("text", text)
    return replace(utterance, audio=audio, video=video, text=text, content=content)


def _written_identity(utterance: Utterance) -> Hashable:
    """Many people say "Yes.", and mean many things by it, so equal words alone make no copy. A repeated row does.

    A corpus with official subsets has counted its own utterances, and keeps them all.
    """
    if _files(utterance) or utterance.subset:
        return None
    return utterance.text, utterance.speaker, utterance.emotion, utterance.client


def _with_unique_ids(utterances: Sequence[Utterance]) -> Iterator[Utterance]:
    for namesakes in grouped(utterances, lambda u: u.id).values():
        if len(namesakes) == 1:
            yield from namesakes
            continue
        namesakes.sort(key=lambda u: (u.speaker, u.emotion, sorted(u.content.items())))
        # No file's name holds a slash, so this cannot clash with a third utterance.
        yield from (replace(u, id=f"{u.id}/#{number}") for number, u in enumerate(namesakes, 1))
