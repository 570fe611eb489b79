"""What a user lists for `predict`: the takes of a manifest, or the spans of a table, a TextGrid or an ELAN file."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from filecmp import cmp
from pathlib import Path, PureWindowsPath

from fl_aver.corpus.defects import defect
from fl_aver.corpus.labels import known_labels
from fl_aver.corpus.manifest import takes_in
from fl_aver.corpus.names import folded, shared_ending
from fl_aver.corpus.table import Row, read_table
from fl_aver.corpus.tiers import ANNOTATIONS, emotion_tiers, named_tiers, read_tiers
from fl_aver.corpus.times import checked_span, decimal_mark, span_of, span_take
from fl_aver.corpus.tree import suffix
from fl_aver.corpus.utterance import Skipped, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.features.front_end import BrokenMedia, Recording
from fl_aver.features.media import recordings_of


def manifest_takes(table: Path) -> list[Utterance | Skipped]:
    """In the table's order. Only a path or a text is needed, and a take that is listed again comes once."""
    rows = [_without_labels(row) for row in read_table(table, ["path"], ["text"])]
    entries = takes_in(rows, table.absolute().parent)
    return list({(e.id, e.speaker) if isinstance(e, Utterance) else e: e for e in entries}.values())


def spans_from(
    file: Path, tiers: Sequence[str] = (), threads: int = 1
) -> Callable[[Path, Collection[str]], Iterator[tuple[Utterance, Recording]]]:
    """Cuts a recording into the spans that `file` lists for it. A mistake there is raised now, before any work."""
    listed = _lister(file, tiers)
    return lambda path, modalities: recordings_of(dict.fromkeys(listed(path)), modalities, threads)


def _lister(file: Path, tiers: Sequence[str]) -> Callable[[Path], Iterable[Utterance]]:
    if reason := defect(file):
        raise UserError(f"--spans '{file}': {reason}.")
    if suffix(file) in ANNOTATIONS:
        list(_intervals(file, None, tiers))
        return lambda path: _intervals(file, path, tiers)
    rows = read_table(file, ["start", "end"])
    mark = decimal_mark(row[name] for row in rows for name in ("start", "end"))
    timed = []
    for row in rows:
        try:
            if span := span_of(row["start"], row["end"], mark):
                timed.append((row, span))
        except ValueError as problem:
            raise UserError(f"{row.place}: {problem}.") from problem
    by_name = grouped(timed, lambda pair: pair[0]["path"] and folded(PureWindowsPath(pair[0]["path"]).stem))

    def listed(path: Path) -> list[Utterance]:
        # Rows without a path are for any recording.
        candidates = [*by_name.get(folded(path.stem), ()), *by_name.get("", ())]
        named = {row["path"] for row, _ in candidates}
        likeness = {written: _shared_parts(written, path, file.parent) for written in named}
        by_likeness = grouped(candidates, lambda pair: likeness[pair[0]["path"]])
        if (closest := max(by_likeness, default=-1)) < 0:
            raise BrokenMedia(f"{file.name} lists no span of it")
        return [span_take(path, span, row["speaker"], row["text"]) for row, span in by_likeness[closest]]

    return listed


def _without_labels(row: Row) -> Row:
    kept = {name: row[name] for name in ("path", "text", "start", "end", "speaker") if row[name]}
    return Row(row.place, kept, row.overflows)


def _shared_parts(written: str, path: Path, base: Path) -> int:
    """How many names at the end of a row's path are the recording's, in any format. -1 if it is another file."""
    listed = PureWindowsPath(written)
    named = base / listed.as_posix()
    with suppress(OSError):
        # As p1/talk.wav is, where the recording is p2/talk.wav.
        if len(listed.parts) > 1 and named.name == path.name and not cmp(named, path):
            return -1
    return shared_ending(listed.parent / listed.stem, path.absolute().parent / path.stem) or (-1 if written else 0)


def _intervals(file: Path, recording: Path | None, wanted: Sequence[str]) -> Iterator[Utterance]:
    tiers = read_tiers(file, recording)
    names = named_tiers(tiers, wanted, "--tier") if wanted else emotion_tiers(tiers, known_labels(()))
    for tier in (tier for tier in tiers if tier.name in names or not names):
        for start, end, _ in tier.intervals:
            try:
                yield span_take(recording or file, checked_span(start, end), tier.speaker)
            except ValueError as problem:
                raise UserError(f"'{file}', tier {tier.name}, at {start:.3f} s: {problem}.") from problem
