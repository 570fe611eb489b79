"""Tables as spreadsheets save them: CSV, TSV or xlsx, with the header wherever it stands."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from fl_aver.corpus.defects import defect
from fl_aver.corpus.names import folded
from fl_aver.corpus.tree import suffix
from fl_aver.errors import UserError, suggestion

_DELIMITERS = ",;\t|"
_ENCODINGS = ("utf_8", "utf_16", "cp1252")
_LAST_HEADER_ROW = 100
# What a formula leaves when it fails, as a lookup of the labels in another sheet may.
_FORMULA_ERRORS = frozenset({"#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!"})

NumberedRows = Iterable[tuple[int, list[str]]]


@dataclass(frozen=True)
class Row:
    place: str
    cells: dict[str, str]
    overflows: bool

    def __getitem__(self, column: str) -> str:
        return self.cells.get(column, "")

    def problem(self, needed: Iterable[str]) -> str | None:
        if self.overflows:
            return "has more cells than the header; put quotes round text that holds the separator"
        for column in needed:
            if not self[column]:
                return f"has no {column}"
            if self[column] in _FORMULA_ERRORS:
                return f"has the formula error {self[column]} as its {column}"
        return None


def read_table(
    path: Path, *layouts: Sequence[str], columns: Mapping[str, str | None] | None = None, advice: str = ""
) -> list[Row]:
    """The rows under the first header that has all the columns of one layout, the earlier layouts first.

    Columns are named in lower case. `columns` maps our names to the table's, or to None for one that is not read.
    """
    if reason := defect(path):
        raise UserError(f"'{path}': {reason}.")
    if suffix(path) in (".xls", ".ods", ".numbers"):
        raise UserError(f"'{path}' is in a format that cannot be read. Save it as xlsx, or as CSV.")
    theirs = {ours: name and folded(name) for ours, name in (columns or {}).items()}
    headers = [[name for ours in layout if (name := theirs.get(ours, ours))] for layout in layouts]
    tables = (_workbook_tables if suffix(path) in (".xlsx", ".xlsm") else _text_tables)(path, headers)
    if not tables:
        raise UserError(
            f"'{path}' has no header with the columns {', '.join(headers[0])} in its first {_LAST_HEADER_ROW} rows. "
            f"Name the columns so, in any order. {advice}".strip()
        )
    return [row for place, rows in tables.items() for row in _records(place, rows, theirs)]


def read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    try:
        readings = from_bytes(path.read_bytes(), cp_isolation=list(_ENCODINGS), threshold=math.inf)
    except OSError as error:
        raise UserError(f"Cannot read '{path}': {error.strerror}.") from error
    if not readings:
        raise UserError(f"'{path}' is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    return str(min(readings, key=lambda reading: reading.encoding != "utf_8"))


def read_lines(path: Path) -> list[str]:
    return io.StringIO(read_text(path), newline="").readlines()


def csv_rows(path: Path, lines: Sequence[str], delimiter: str, start: int = 0) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold something, each with its line's number."""
    # Without `strict`, a quote left open would swallow the rows below it.
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    number = start + 1
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield number, stripped
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UserError(
            f"'{path}', row {number}: {error}. Put a cell that holds a quote in quotes, and double the quotes inside."
        ) from error


def _is_header(cells: Iterable[str], layout: Sequence[str]) -> bool:
    return bool(layout) and set(map(folded, cells)).issuperset(layout)


def _text_tables(path: Path, layouts: Sequence[Sequence[str]]) -> dict[str, NumberedRows]:
    lines = read_lines(path)
    for layout, (start, line), delimiter in product(layouts, enumerate(lines[:_LAST_HEADER_ROW]), _DELIMITERS):
        if _is_header(line.replace('"', "").split(delimiter), layout):
            return {str(path): csv_rows(path, lines, delimiter, start)}
    return {}


def _workbook_tables(path: Path, layouts: Sequence[Sequence[str]]) -> dict[str, NumberedRows]:
    """Every visible sheet that has the header."""
    from fl_aver.corpus.workbook import visible_sheets

    tables: dict[str, NumberedRows] = {}
    for title, rows in visible_sheets(path).items():
        for layout, (start, cells) in product(layouts, enumerate(rows[:_LAST_HEADER_ROW])):
            if _is_header(cells, layout):
                # A cell cannot spill into the next column, so whatever stands beyond the header is only a note.
                width = max(index for index, cell in enumerate(cells, 1) if cell)
                numbered = ((number, row[:width]) for number, row in enumerate(rows[start:], start + 1))
                tables[f"{path}, sheet {title}"] = [(number, row) for number, row in numbered if any(row)]
                break
    return tables


def _records(place: str, rows: NumberedRows, theirs: Mapping[str, str | None]) -> Iterator[Row]:
    (_, header), *body = rows
    names = [folded(cell) for cell in header]
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"'{place}' has more than one column '{repeated[0]}'. Rename or remove one.")
    if absent := [name for name in theirs.values() if name and name not in names]:
        raise UserError(f"'{place}' has no column '{absent[0]}'. {suggestion(absent[0], filter(None, names))}")
    sources = {ours: name for ours, name in ({name: name for name in names} | dict(theirs)).items() if name}
    for number, cells in body:
        # Tables that were pasted together repeat their header.
        if folded(cells[0]) != names[0] or [folded(cell) for cell in cells] != names:
            written = dict(zip(names, cells, strict=False))
            read = {ours: written.get(name, "") for ours, name in sources.items()}
            yield Row(f"{place}, row {number}", read, any(cells[len(names) :]))
