"""What a report is made of: sections of tables and figures."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from fl_aver.report import text
from fl_aver.report.svg import Panel
from fl_aver.results.verdict import Verdict
from fl_aver.results.wording import ARM_TITLES, MISSING, branch_title, listed

SIGNED, WHOLE = "+z.1f", ",.0f"
MOST_ROWS = 24
# So that a caption leaves room for its table.
_MOST_CLASSES, _LONGEST_CLASS = 12, 30
GAIN_TITLES = {"gain": "Gain", "low": "95% low", "high": "95% high"}
GAIN_FORMATS = dict.fromkeys(GAIN_TITLES.values(), SIGNED)


@dataclass(frozen=True)
class Figure:
    name: str
    caption: str
    panels: Sequence[Panel]
    columns: int = 3
    folded: bool = False


@dataclass(frozen=True, eq=False)
class Table:
    """Numbers stay numbers in `frame`, and are shown with one decimal unless `formats` says otherwise."""

    name: str
    caption: str
    frame: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    folded: bool = False
    most_shown: int = 300  # Rows on the page; the files have all.
    marked: int | None = None  # A row to stress.
    keys: int = 1  # The columns that say which row it is.
    links: Sequence[Path] = ()  # For each row, the page that its first cell leads to.

    @property
    def numeric(self) -> list[bool]:
        return [kind.kind in "fi" for kind in self.frame.dtypes]

    def cells(self, most: int | None = None) -> list[list[str]]:
        formats = [self.formats.get(name, ".1f") for name in self.frame]
        return [list(map(_shown, row, formats, strict=True)) for row in self.frame[:most].to_numpy(object).tolist()]

    def least_width(self) -> float:
        """In ems, with titles broken at their spaces and text broken anywhere."""
        rows = self.cells(self.most_shown)
        return sum(
            max(map(text.width, [*re.split(r"[\s._]", title), *(row[place] for row in rows)])) + 1 if numeric else 6
            for place, (title, numeric) in enumerate(zip(self.frame, self.numeric, strict=True))
        )


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Figure | Table]


@dataclass(frozen=True)
class Report:
    title: str
    study: str  # The corpus, protocol, model, strategy, conditions and privacy, which go with every figure and table.
    classes: Sequence[str]
    verdict: Verdict
    highlights: Sequence[tuple[str, str]]
    caveats: Sequence[str]
    sections: Sequence[Section]
    facts: Mapping[str, str]
    config: str = ""
    guarantees: Sequence[str] = ()

    @property
    def source(self) -> str:
        names = text.distinct(self.classes, _LONGEST_CLASS)
        return f"{self.study} Classes: {listed(names, _MOST_CLASSES)}."


def titled(frame: pd.DataFrame, shares: dict[str, str]) -> pd.DataFrame:
    """A table for people: `shares` become percentages under their titles, and arms and branches get theirs."""
    shown = frame.assign(**{name: 100 * frame[name].astype(float) for name in shares})
    for name in {"arm", "baseline"}.intersection(frame):
        shown[name] = frame[name].map(ARM_TITLES)
    if "branch" in frame:
        shown["branch"] = frame["branch"].map(branch_title)
    return shown.rename(columns=lambda name: shares.get(name, name[:1].upper() + name[1:]))


def _shown(value: object, number_format: str) -> str:
    if isinstance(value, int | float):
        return MISSING if math.isnan(value) else format(value, number_format)
    return str(value)
