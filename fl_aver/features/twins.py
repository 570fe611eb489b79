"""Finds the takes that are one recording in different files, by what they sound and look like."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from fl_aver.corpus.copies import in_one_fixed_list, without_copies
from fl_aver.corpus.load import load_corpus, memo_file
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.recordings import file_of
from fl_aver.corpus.selection import nothing_left
from fl_aver.corpus.tree import PICTURES, suffix
from fl_aver.corpus.utterance import Listing, Utterance
from fl_aver.features.front_end import BrokenMedia, NoSignal, Recording
from fl_aver.features.likeness import LENGTH, MOTION, SOUND, STILL, VERSION, Likeness
from fl_aver.features.parallel import for_each
from fl_aver.files import replacing, write_json
from fl_aver.hashing import digest
from fl_aver.progress import track

# Signatures are stored as bytes, in steps of this size.
_UNIT = 1 / 32
_BITS, _ORDERS, _NEIGHBOURS = 512, 128, 4
_TAKES_WORTH_A_BAR = 200

# A take's index, a number that it shares with its copies, and whether it has sound.
Twin = tuple[int, int, bool]


def load_distinct(corpus: Corpus, cache_dir: Path, unlabelled: bool = False) -> Listing:
    """`load_corpus`, less the copies that differ in their bytes. Only new and changed files are decoded."""
    listing = load_corpus(corpus, cache_dir, unlabelled)
    if corpus.synthetic or in_one_fixed_list(listing.utterances):
        return listing
    takes = [u for u in listing.utterances if u.audio or u.video]
    if twins := _recalled_twins(takes, memo_file(corpus, cache_dir, "twins")):
        family = {takes[index].id: root for index, root, _ in twins}
        mute = {takes[index].id for index, _, heard in twins if not heard}
        utterances = tuple(_picture_alone(u) if u.id in mute else u for u in listing.utterances)
        listing = without_copies(replace(listing, utterances=utterances), lambda u: family.get(u.id))
    if not listing.utterances:
        raise nothing_left(corpus, listing.skipped)
    return listing


def _picture_alone(take: Utterance) -> Utterance:
    """So that a copy with sound counts as the fuller one."""
    return replace(take, audio=None, content={name: key for name, key in take.content.items() if name != "audio"})


def _recalled_twins(takes: Sequence[Utterance], memo: Path) -> list[Twin]:
    if len(takes) < 2:
        return []
    key = digest(VERSION, [dict(u.content) for u in takes])
    with suppress(OSError, ValueError, TypeError, LookupError):
        known = json.loads(memo.read_bytes())
        if known["seal"] == digest(key, known["twins"]):
            return known["twins"]
    twins = _twins(takes, memo)
    write_json(memo, {"twins": twins, "seal": digest(key, twins)})
    return twins


def _twins(takes: Sequence[Utterance], memo: Path) -> list[Twin]:
    from scipy.cluster.hierarchy import DisjointSet

    sounds = _signatures(SOUND, takes, memo)
    mute = np.count_nonzero(sounds, axis=1) == 0
    stills = np.array([bool(u.video) and suffix(u.video[0]) in PICTURES for u in takes])
    clips = np.array([bool(u.video) for u in takes]) & ~stills
    families = DisjointSet(range(len(takes)))
    # Where both of two clips have sound, that decides.
    for likeness, among in ((SOUND, ~mute), (STILL, stills), (MOTION, clips & (clips & mute).any())):
        places = np.flatnonzero(among).tolist()
        signatures = sounds[among] if likeness is SOUND else _signatures(likeness, [takes[at] for at in places], memo)
        for one, other in ((places[a], places[b]) for a, b in _matches(likeness, signatures)):
            # Two spans of one file may be nearly the same, and the split deals with that.
            apart = file_of(takes[one]) != file_of(takes[other])
            if apart and (likeness is not MOTION or mute[one] or mute[other]):
                families.merge(one, other)
    return [(at, families[at], not mute[at]) for at in range(len(takes)) if families.subset_size(at) > 1]


def _signatures(likeness: Likeness, takes: Sequence[Utterance], memo: Path) -> np.ndarray:
    """A row for each take, of zeros where it has none."""
    file, modality = memo.with_suffix(f".{likeness.name}-{VERSION}.npz"), likeness.modality
    known: dict[str, np.ndarray] = {"": np.zeros(LENGTH, np.int8)}
    with suppress(OSError, ValueError, LookupError, EOFError, BadZipFile), np.load(file) as stored:
        known |= dict(zip(stored["contents"].tolist(), stored["signatures"], strict=True))
    if new := [u for u in takes if u.content.get(modality, "") not in known]:
        from fl_aver.features.media import recordings_of  # Loads PyAV, which a cached study can do without.

        results = for_each(partial(_signature, likeness), recordings_of(new, [modality]))
        try:
            for take, signature in (
                track(results, "Looking for copies", len(new)) if len(new) > _TAKES_WORTH_A_BAR else results
            ):
                known[take.content[modality]] = signature
        finally:
            # What was done before an interruption is kept.
            with replacing(file) as scratch, scratch.open("wb") as handle:
                np.savez(handle, contents=list(known), signatures=list(known.values()))
    return np.array([known[u.content.get(modality, "")] for u in takes], np.int8).reshape(-1, LENGTH)


def _signature(likeness: Likeness, _: Utterance, recording: Recording) -> np.ndarray:
    try:
        return np.clip(np.round(likeness.signature(recording) / _UNIT), -127, 127).astype(np.int8)
    except NoSignal, BrokenMedia:
        return np.zeros(LENGTH, np.int8)


def _matches(likeness: Likeness, signatures: np.ndarray) -> Iterator[tuple[int, int]]:
    """Pairs of rows that are the same. One of each pair then drops out, so that a family of any size is joined."""
    planes = np.random.default_rng(0).standard_normal((LENGTH, _BITS), np.float32)
    bits = np.concatenate([block @ planes > 0 for block in np.array_split(signatures, len(signatures) // 4096 + 1)])
    rows = np.flatnonzero(signatures.any(axis=1))
    while len(rows) > 1:
        pairs = {
            (min(pair), max(pair)) for pair in zip(rows.tolist(), rows[_nearest(bits[rows])].tolist(), strict=True)
        }
        same = [(a, b) for a, b in sorted(pairs) if likeness.same(signatures[a] * _UNIT, signatures[b] * _UNIT)]
        if not same:
            return
        yield from same
        rows = np.setdiff1d(rows, [later for _, later in same])


def _nearest(bits: np.ndarray) -> np.ndarray:
    """For each row, very likely the one that differs in the fewest bits, in time that grows with their number.

    Rows that are alike end up side by side in some of many orders, each by a random choice of the bits.
    """
    words = np.packbits(bits, axis=1).view(np.uint64)
    nearest, least = np.zeros(len(bits), int), np.full(len(bits), _BITS + 1)
    stream = np.random.default_rng(0)
    for _ in range(_ORDERS):
        keys = np.ascontiguousarray(np.packbits(bits[:, stream.choice(_BITS, 32, replace=False)], axis=1))
        order = np.argsort(keys.view(">u4")[:, 0], kind="stable")
        for gap in range(1, min(_NEIGHBOURS + 1, len(bits))):
            distances = np.bitwise_count(words[order[gap:]] ^ words[order[:-gap]]).sum(axis=1)
            for one, other in ((order[gap:], order[:-gap]), (order[:-gap], order[gap:])):
                closer = distances < least[one]
                nearest[one[closer]], least[one[closer]] = other[closer], distances[closer]
    return nearest
