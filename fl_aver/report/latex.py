"""Tables as LaTeX that needs only booktabs, and fits the text of an `article` page. A large table goes in parts."""

import math
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

from anyascii import anyascii

from fl_aver.report import text
from fl_aver.report.blocks import Table

# In ems and lines of the tables' \footnotesize, on a page of 345 by 550 points.
_PAGE_WIDTH, _PAGE_LINES, _GAP = 40.0, 50, 1.0
_NAMES_SHARE, _NARROWEST_NAME = 0.4, 4.0
_CAPTION_WIDTH, _CAPTION_LINE, _LONGEST_CAPTION_WORD = 34.0, 1.3, 15.0
_MOST_CELL_LINES = 12
# Those for which pdfLaTeX needs no further font.
_ACCENTS = "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327"
_LETTERS = "ßæøœłÆØŒŁ\N{EN DASH}\N{HORIZONTAL ELLIPSIS}"
_SCRIPT = r"""% XeLaTeX and LuaLaTeX set a name in its own script if the font has it. Else it is in Latin letters.
% To have its own script always, put \newcommand\ownscript[3]{#2} in your preamble.
\providecommand\ownscript[3]{\ifdefined\Umathchar\iffontchar\font#1 #2\else#3\fi\else#3\fi}"""
_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a row's end these would be read as its options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "\N{EN DASH}": "--",
        **dict.fromkeys(map(chr, [*range(32), *range(127, 160)]), " "),
    }
)


@cache
def _latin(char: str) -> str:
    accented = char < "\u0180" and unicodedata.normalize("NFD", char).rstrip(_ACCENTS).isascii()
    return char if accented or char in _LETTERS else anyascii(char)


@lru_cache(maxsize=4096)
def _width(words: str) -> float:
    """In whichever script is the wider."""
    return sum(max(text.width(char), text.width(_latin(char))) for char in words)


@lru_cache(maxsize=4096)
def _spelt(words: str) -> str:
    latin = "".join(map(_latin, words))
    if latin == words:
        return words.translate(_ESCAPES)
    rarest = ord(max(char for char in words if _latin(char) != char))
    return rf"\protect\ownscript{{{rarest}}}{{{words.translate(_ESCAPES)}}}{{{latin.translate(_ESCAPES)}}}"


def _breakable(words: str, room: float) -> str:
    """LaTeX breaks neither a path nor Japanese by itself."""
    return " ".join(r"\allowbreak{}".join(map(_spelt, text.pieces(word, room, _width))) for word in words.split())


@dataclass(frozen=True)
class _Column:
    title: str
    cells: Sequence[str]
    numeric: bool
    room: float

    def lines(self, cell: str) -> list[str]:
        lines = [cell] if _width(cell) <= self.room else text.wrapped(cell, self.room, _width)
        return [*lines[: _MOST_CELL_LINES - 1], text.ELLIPSIS] if len(lines) > _MOST_CELL_LINES else lines

    def spelt(self, cell: str, aligned: str = "t") -> str:
        if len(lines := self.lines(cell)) < 2:
            return _spelt("".join(lines))
        stacked = r"\\".join(map(_spelt, lines))
        return rf"\begin{{tabular}}[{aligned}]{{@{{}}{'r' if self.numeric else 'l'}@{{}}}}{stacked}\end{{tabular}}"

    @cached_property
    def heights(self) -> list[int]:
        return list(map(cache(lambda cell: len(self.lines(cell))), self.cells))

    @cached_property
    def body(self) -> list[str]:
        return list(map(cache(self.spelt), self.cells))


def _columns(table: Table) -> list[_Column]:
    """Each as narrow as its numbers and its title's words allow. Text shares the room that is left."""
    titles, cells = list(map(str, table.frame)), list(zip(*table.cells(), strict=True))
    words = [min(max(map(_width, title.split() or [""])), _PAGE_WIDTH / 5) for title in titles]
    rooms = [max(word, *map(_width, set(own))) for word, own in zip(words, cells, strict=True)]
    numbers = sum(room + _GAP for room, numeric in zip(rooms, table.numeric, strict=True) if numeric)
    left = max(_PAGE_WIDTH - numbers, _NAMES_SHARE * _PAGE_WIDTH if numbers else 0)
    texts = sorted((place for place, numeric in enumerate(table.numeric) if not numeric), key=rooms.__getitem__)
    for done, place in enumerate(texts):
        rooms[place] = min(rooms[place], max(left / (len(texts) - done) - _GAP, _NARROWEST_NAME))
        left -= rooms[place] + _GAP
    return list(map(_Column, titles, cells, table.numeric, rooms, strict=True))


def _across(columns: Sequence[_Column], keys: int) -> Iterator[list[_Column]]:
    """Groups of columns that fit side by side, about equally wide. Each repeats the `keys` that name the rows."""
    room = _PAGE_WIDTH + _GAP - sum(column.room + _GAP for column in columns[:keys])
    needed = sum(column.room + _GAP for column in columns[keys:])
    even = needed / max(math.ceil(needed / room - 1e-9), 1)
    group: list[_Column] = []
    for column in columns[keys:]:
        used = sum(one.room + _GAP for one in group)
        if group and (used + column.room + _GAP > room + 1e-9 or used >= even):
            yield [*columns[:keys], *group]
            group = []
        group.append(column)
    yield [*columns[:keys], *group]


def _down(columns: Sequence[_Column], caption_lines: float) -> Iterator[slice]:
    """The rows of each page. Only the first has the whole caption."""
    header, start = max(len(column.lines(column.title)) for column in columns), 0
    used = header + caption_lines
    for row, height in enumerate(map(max, zip(*(column.heights for column in columns), strict=True))):
        if (used := used + height) > _PAGE_LINES and row > start:
            yield slice(start, row)
            start, used = row, header + _CAPTION_LINE + height
    yield slice(start, None)


def _float(columns: Sequence[_Column], rows: slice, caption: str) -> str:
    alignment = "".join("r" if column.numeric else "l" for column in columns)
    lines = [r"\begin{table}", r"\centering", caption, r"\footnotesize\setlength{\tabcolsep}{4pt}"]
    lines += [rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}", r"\toprule"]
    lines += [" & ".join(column.spelt(column.title, "b") for column in columns) + r" \\", r"\midrule"]
    lines += [" & ".join(row) + r" \\" for row in zip(*(column.body[rows] for column in columns), strict=True)]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])


def latex(table: Table, source: str) -> str:
    caption = f"{table.caption} {source}"
    caption_lines = _CAPTION_LINE * len(text.wrapped(caption, _CAPTION_WIDTH, _width))
    captions = [
        rf"\caption{{{_breakable(caption, _LONGEST_CAPTION_WORD)}}}\smallskip",
        r"\centerline{Table \thetable, continued.}\smallskip",
    ]
    floats: list[str] = []
    for columns in _across(_columns(table), table.keys):
        for rows in _down(columns, _CAPTION_LINE if floats else caption_lines):
            floats.append(_float(columns, rows, captions[bool(floats)]))
    # LaTeX holds back only so many floats.
    body = ("\\clearpage\n" if len(floats) > 4 else "").join(floats)
    return f"{_SCRIPT}\n{body}" if r"\ownscript" in body else body
