"""What a report is made of: sections of tables and figures."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import pandas as pd

from fl_aver.report.svg import Panel
from fl_aver.results.verdict import Verdict
from fl_aver.results.wording import ARM_TITLES, MISSING, branch_title

SIGNED, WHOLE = "+z.1f", ",.0f"
MOST_ROWS = 24
GAIN_TITLES = {"gain": "Gain", "low": "95% low", "high": "95% high"}
GAIN_FORMATS = dict.fromkeys(GAIN_TITLES.values(), SIGNED)
_LATEX = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},  # After a row's end these would be read as its options.
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        MISSING: "--",
        **dict.fromkeys(map(chr, [*range(32), 127]), " "),
    }
)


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

    @property
    def numeric(self) -> list[bool]:
        return [kind.kind in "fi" for kind in self.frame.dtypes]

    def cells(self, most: int | None = None) -> list[list[str]]:
        formats = [self.formats.get(name, ".1f") for name in self.frame]
        return [list(map(_shown, row, formats)) for row in self.frame[:most].to_numpy(object).tolist()]

    def latex(self, source: str) -> str:
        """A booktabs table."""
        escaped = cache(_latex)
        header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in [list(self.frame), *self.cells()])
        alignment = "".join("r" if numeric else "l" for numeric in self.numeric)
        lines = [r"\begin{table}", r"\centering", rf"\caption{{{_latex(f'{self.caption} {source}')}}}"]
        lines += [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Figure | Table]


@dataclass(frozen=True)
class Report:
    title: str
    source: str  # The corpus, classes and protocol, which go with every figure and table.
    verdict: Verdict
    highlights: Sequence[tuple[str, str]]
    caveats: Sequence[str]
    sections: Sequence[Section]
    facts: Mapping[str, str]
    config: str = ""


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


def _latex(text: str) -> str:
    return text.translate(_LATEX)
