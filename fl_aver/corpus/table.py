"""Tables as spreadsheets save them: CSV, TSV or xlsx, with the header wherever it stands."""

import csv
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

from fl_aver.corpus.names import folded
from fl_aver.corpus.tree import defect, suffix
from fl_aver.errors import UserError

_DELIMITERS = ",;\t|"
_LAST_HEADER_ROW = 100
_MOST_CELLS = 3_000_000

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
        return next((f"has no {column}" for column in needed if not self[column]), None)


def read_table(path: Path, *layouts: Sequence[str]) -> list[Row]:
    """The rows under the first header that has all the columns of one layout. Columns are named in lower case."""
    if reason := defect(path):
        raise UserError(f"'{path}': {reason}.")
    if suffix(path) in (".xls", ".ods", ".numbers"):
        raise UserError(f"'{path}' is in a format that cannot be read. Save it as xlsx, or as CSV in UTF-8.")
    tables = (_workbook_tables if suffix(path) in (".xlsx", ".xlsm") else _text_tables)(path, layouts)
    if not tables:
        raise UserError(
            f"'{path}' has no header with the columns {', '.join(layouts[0])} in its first {_LAST_HEADER_ROW} rows. "
            "Name the columns so, in any order."
        )
    return [row for place, rows in tables.items() for row in _records(place, rows)]


def read_lines(path: Path) -> list[str]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            return file.readlines()
    except UnicodeDecodeError as error:
        raise UserError(f"'{path}' is not UTF-8 text. Save it as 'CSV UTF-8', or as xlsx.") from error
    except OSError as error:
        raise UserError(f"Cannot read '{path}': {error.strerror}.") from error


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


def _is_header(cells: Iterable[str], layouts: Iterable[Sequence[str]]) -> bool:
    names = set(map(folded, cells))
    return any(names.issuperset(layout) for layout in layouts)


def _text_tables(path: Path, layouts: Sequence[Sequence[str]]) -> dict[str, NumberedRows]:
    lines = read_lines(path)
    for start, line in enumerate(lines[:_LAST_HEADER_ROW]):
        for delimiter in _DELIMITERS:
            if _is_header(line.replace('"', "").split(delimiter), layouts):
                return {str(path): csv_rows(path, lines, delimiter, start)}
    return {}


def _workbook_tables(path: Path, layouts: Sequence[Sequence[str]]) -> dict[str, NumberedRows]:
    """Every visible sheet that has the header."""
    import openpyxl

    try:
        # openpyxl warns of styles and validations that it would drop on saving.
        with warnings.catch_warnings(action="ignore"):
            workbook = openpyxl.load_workbook(path, data_only=True)
    except (BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"Cannot read '{path}' as a workbook: {error}. Save it again as xlsx, or as CSV.") from error
    tables: dict[str, NumberedRows] = {}
    for sheet in workbook.worksheets:
        if sheet.sheet_state != "visible":
            continue
        if sheet.max_row * sheet.max_column > _MOST_CELLS:
            raise UserError(
                f"'{path}', sheet {sheet.title} spans {sheet.dimensions}, which is over {_MOST_CELLS:,} cells. "
                "Delete its unused rows and columns, or save it as CSV."
            )
        rows = [[_shown(cell) for cell in row] for row in sheet.iter_rows()]
        for merged in sheet.merged_cells.ranges:
            for number in range(merged.min_row, min(merged.max_row, len(rows))):
                rows[number][merged.min_col - 1] = rows[merged.min_row - 1][merged.min_col - 1]
        for start, cells in enumerate(islice(rows, _LAST_HEADER_ROW)):
            if _is_header(cells, layouts):
                numbered = enumerate(rows[start:], start + 1)
                tables[f"{path}, sheet {sheet.title}"] = [(number, row) for number, row in numbered if any(row)]
                break
    return tables


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it: the number 7 in the format 000 is speaker 007."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value).strip()


def _records(place: str, rows: NumberedRows) -> Iterator[Row]:
    (_, header), *body = rows
    names = [folded(cell) for cell in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UserError(f"'{place}' has more than one column '{repeated[0]}'. Rename or remove one.")
    for number, cells in body:
        # Tables that were pasted together repeat their header.
        if folded(cells[0]) != names[0] or [folded(cell) for cell in cells] != names:
            yield Row(f"{place}, row {number}", dict(zip(names, cells, strict=False)), any(cells[len(names) :]))
