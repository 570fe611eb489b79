"""The cells of an xlsx workbook, as text. A small file can stand for billions of them, so they are counted first."""

import re
import warnings
import zlib
from contextlib import closing
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import openpyxl
from openpyxl.utils import range_boundaries

from fl_aver.errors import UserError

MOST_CELLS = 3_000_000
MOST_UNPACKED_BYTES = 200_000_000

_SHRINK = "Delete its unused rows and columns, or save it as CSV."
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell\s+ref="([A-Z]+\d+:[A-Z]+\d+)"')
# openpyxl lets the errors of the archive, of the XML and of its own checks through as they are.
_DAMAGE = (BadZipFile, zlib.error, EOFError, OSError, SyntaxError, LookupError, TypeError, ValueError)


def visible_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The rows of each sheet, by its title. A merged cell's value stands in all its rows."""
    try:
        with ZipFile(path) as archive:
            unpacked = sum(part.file_size for part in archive.infolist() if part.filename.endswith(".xml"))
        if unpacked > MOST_UNPACKED_BYTES:
            raise UserError(f"'{path}' unpacks to over {MOST_UNPACKED_BYTES // 10**6} MB of cells. {_SHRINK}")
        # Unless it only reads, openpyxl builds every cell of a merged or linked range, and opens every picture.
        # It warns of styles and validations that it would drop on saving.
        with (
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            return {sheet.title: _rows(path, sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
    except _DAMAGE as error:
        raise UserError(f"Cannot read '{path}' as a workbook: {error}. Save it again as xlsx, or as CSV.") from error


def _rows(path: Path, sheet: Any) -> list[list[str]]:
    with sheet._get_source() as source:
        xml = source.read()
    too_large = UserError(f"'{path}', sheet {sheet.title} spans over {MOST_CELLS:,} cells. {_SHRINK}")
    if xml.count(b"</c>") > MOST_CELLS:
        raise too_large
    # Some programs state too small a size, and the rows beyond it would be lost.
    sheet.reset_dimensions()
    rows, cells = [], 0
    for row in sheet.iter_rows():
        cells += len(row) or 1
        if cells > MOST_CELLS:
            raise too_large
        rows.append([_shown(cell) for cell in row])
    # A sheet that is only read does not list its merged cells.
    for reference in _MERGED.findall(xml):
        column, top, _, bottom = range_boundaries(reference.decode())
        first, *below = rows[top - 1 : bottom] or [[]]
        for row in below:
            if column <= len(first) and any(row):
                row += [""] * (column - len(row))
                row[column - 1] = first[column - 1]
    return rows


def _shown(cell: Any) -> str:
    """A cell as the spreadsheet shows it: the number 7 in the format 000 is speaker 007."""
    value = cell.value
    if isinstance(value, int | float) and not isinstance(value, bool) and value % 1 == 0:
        return str(int(value)).zfill(len(cell.number_format) if re.fullmatch("0+", cell.number_format) else 0)
    return "" if value is None else str(value).strip()
