"""Users' own recordings or texts, listed in a table."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.names import folded, tidy
from fl_aver.corpus.plain_yaml import NameMap
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.table import Row, read_table
from fl_aver.corpus.times import decimal_mark, span_of
from fl_aver.corpus.tree import TABLES, suffix, tracks
from fl_aver.corpus.utterance import NO_SPEAKER, SUBSET_NAMES, Skipped, Utterance, grouped
from fl_aver.errors import UserError, suggestion
from fl_aver.hashing import digest
from fl_aver.settings import settings

COLUMNS = ("path", "speaker", "emotion", "text", "client", "subset", "start", "end", "annotator")
# Without the column `emotion`, every take is unlabelled.
_LAYOUTS = (("path", "speaker", "emotion"), ("text", "emotion"), ("path", "emotion"), ("path", "speaker"))
_RENAME = "If a column has another name, give it as in 'dataset.columns={path: file, emotion: label}'."

Entries = Callable[[Path], dict[str, list[Path]]]


@settings
class Manifest(Corpus):
    title: ClassVar[str] = "Manifest"
    how_to_get: ClassVar[str] = f"It is a CSV or xlsx table with the columns path, speaker and emotion. {_RENAME}"

    # From our names of the columns to the table's. None says that the table has no such column.
    columns: NameMap | None = field(default=None, hash=False)
    # The folder that paths start from, if it is not the table's.
    media: Path | None = None

    def __post_init__(self) -> None:
        if unknown := [name for name in self.columns or () if name not in COLUMNS]:
            raise UserError(
                f"dataset.columns maps our names to the table's, as in {{path: file}}, and '{unknown[0]}' is not one "
                f"of ours. {suggestion(unknown[0], COLUMNS)}"
            )

    def read(self) -> Iterator[Utterance | Skipped]:
        table = _table_at(self.located())
        rows = read_table(table, *_LAYOUTS, columns=self.columns, advice=_RENAME)
        columns = {column for row in rows for column in row.cells}
        if "path" in columns and "speaker" not in {*columns, *(self.columns or ())}:
            raise UserError(
                f"'{table}' lists recordings, but has no column 'speaker'. Add one, or name it as in "
                "'dataset.columns={speaker: NAME}'; null for NAME says that the speakers are not known."
            )
        if len(columns & {"start", "end"}) == 1:
            raise UserError(f"'{table}' needs both the columns 'start' and 'end', or neither. {_RENAME}")
        if "path" in columns and "start" not in {*columns, *(self.columns or ())}:
            _refuse_unnamed_times(table, rows, columns)
        yield from takes_in(rows, self._base(table))

    def _base(self, table: Path) -> Path:
        if self.media is None:
            return table.parent
        for folder in (self.media.expanduser().absolute(), table.parent / self.media):
            if folder.is_dir():
                return folder
        raise UserError(
            f"dataset.media '{self.media}' is not a folder. Give the one that the table's paths start from."
        )


def _refuse_unnamed_times(table: Path, rows: Sequence[Row], columns: set[str]) -> None:
    """Rows of one file that differ in a column such as `start_time` are spans, and would be read as whole files."""
    start, end = (
        sorted(filter(re.compile(words).match, columns)) for words in ("start|begin|onset", "end|stop|offset")
    )
    if start and end and len({(row["path"], row[start[0]]) for row in rows}) > len({row["path"] for row in rows}):
        raise UserError(
            f"'{table}' seems to list spans. Say so with 'dataset.columns={{start: {start[0]}, end: {end[0]}}}', "
            "or read whole files with 'dataset.columns={start: null, end: null}'."
        )


def _table_at(root: Path) -> Path:
    if not root.is_dir():
        return root
    tables = [
        path for path in sorted(root.iterdir()) if suffix(path) in TABLES and not path.name.startswith((".", "~$"))
    ]
    if len(tables) != 1:
        raise UserError(f"dataset.root '{root}' is a folder with {len(tables)} tables. Give the path of the table.")
    return tables[0]


def takes_in(rows: Sequence[Row], base: Path) -> Iterator[Utterance | Skipped]:
    """One entry for each row. Paths start from `base`."""
    entries, mark = cache(_entries), decimal_mark(row[name] for row in rows for name in ("start", "end"))
    for row in rows:
        needed = [name for name in ("emotion", "client") if row[name]]
        if problem := row.problem(["speaker"] * ("speaker" in row.cells) + needed):
            yield Skipped(row.place, problem)
        elif row["subset"] and folded(row["subset"]) not in SUBSET_NAMES:
            yield Skipped(row.place, f"the subset '{row['subset']}' is not train, validation or test")
        else:
            yield _utterance(row, base, entries, mark)


def _utterance(row: Row, base: Path, entries: Entries, mark: str) -> Utterance | Skipped:
    speaker, span = row["speaker"] or NO_SPEAKER, None
    if row["path"]:
        path = _find(base, row["path"], entries)
        if path is None:
            return Skipped(row["path"], "no such file; a path counts from the table's folder, or from dataset.media")
        try:
            span = span_of(row["start"], row["end"], mark)
        except ValueError as problem:
            return Skipped(row.place, str(problem))
        name, media = tidy((path.relative_to(base) if path.is_relative_to(base) else path).as_posix()), tracks(path)
    elif row["text"]:
        # Without annotators, the same words with another emotion are another utterance.
        label = "" if "annotator" in row.cells else folded(row["emotion"])
        name, media = f"text/{digest(row['text'], folded(speaker), label)[:12]}", {}
    else:
        return Skipped(row.place, "has no path and no text")
    return Utterance(
        id=f"{name}@{span}" if span else name,
        speaker=speaker,
        emotion=row["emotion"],
        text=row["text"].replace("\r\n", "\n") or None,
        span=span,
        annotator=folded(row["annotator"] or row.place) if "annotator" in row.cells else None,
        client=row["client"] or None,
        subset=SUBSET_NAMES.get(folded(row["subset"])),
        **media,
    )


def _find(base: Path, written: str, entries: Entries) -> Path | None:
    """Finds a file as Windows and macOS would: by either slash, in any letter case, however accents are encoded."""
    wanted = base / os.path.expanduser(written.strip('"').replace("\\", "/"))  # noqa: PTH111  (leaves '~take.wav' alone)
    if os.path.lexists(wanted):
        return wanted
    path = Path(wanted.anchor)
    for part in wanted.parts[1:]:
        if os.path.lexists(path / part):
            path /= part
        elif len(matches := entries(path).get(folded(part), [])) == 1:
            path = matches[0]
        else:
            return None
    return path


def _entries(folder: Path) -> dict[str, list[Path]]:
    with suppress(OSError):
        return grouped(folder.iterdir(), lambda path: folded(path.name))
    return {}
