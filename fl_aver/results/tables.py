"""The tables of a run, and their CSV form."""

import csv
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from fl_aver.corpus.names import FORMULA, guarded
from fl_aver.files import replacing

_PREDICTED = ("seed", "fold", "arm", "client", "speaker", "utterance", "label", "branch")
COLUMNS = {
    "predictions": _PREDICTED,
    "validation": _PREDICTED,
    "counts": ("seed", "fold", "arm", "client", "branch", "label", "predicted", "count"),
    "windows": ("seed", "fold", "arm", "client", "branch", "windows", "correct"),
    "holdings": ("seed", "fold", "client", "subset", "emotion", "utterances"),
    "speakers": ("seed", "fold", "client", "speaker", "utterances"),
    "rounds": (
        *("seed", "fold", "arm", "branch", "client", "round"),
        *("loss", "validation_loss", "validation_score", "seconds", "bytes_sent"),
    ),
}
_TEXT = {"arm", "client", "speaker", "utterance", "label", "predicted", "branch", "subset", "emotion"}
_WHOLE = {"seed", "fold", "round", "count", "windows", "correct", "utterances"}

# Apostrophes that are already there get one more, so that taking one off is always right.
_GUARD = re.compile(f"^'(?={FORMULA})")


@dataclass(frozen=True, eq=False)
class Tables:
    """What a study measured. `COLUMNS` lists the columns; any table may be empty."""

    predictions: pd.DataFrame = field(default_factory=pd.DataFrame)
    validation: pd.DataFrame = field(default_factory=pd.DataFrame)
    windows: pd.DataFrame = field(default_factory=pd.DataFrame)
    holdings: pd.DataFrame = field(default_factory=pd.DataFrame)
    rounds: pd.DataFrame = field(default_factory=pd.DataFrame)
    embeddings: pd.DataFrame | None = None
    counts: pd.DataFrame | None = None
    speakers: pd.DataFrame | None = None


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def encodable(name: str) -> str:
    """A file name that is not valid Unicode shows its odd bytes as escapes, and so cannot cost a finished run."""
    return name.encode(errors="backslashreplace").decode()


def conform(name: str, table: pd.DataFrame | None, classes: list[str]) -> pd.DataFrame:
    """The table with its documented columns, in order and with their types, followed by any others."""
    columns = [*COLUMNS[name], *(probability_columns(classes) if COLUMNS[name] is _PREDICTED else [])]
    if table is None or table.empty:
        table = pd.DataFrame(columns=columns)
    table = table.rename(columns=encodable)
    typed = {}
    for column in columns:
        values = table[column]
        if column in _TEXT:
            typed[column] = _each(values.astype(object).fillna(""), lambda name: encodable(str(name)))
        elif column in _WHOLE:
            typed[column] = values.astype("int64")
        else:
            typed[column] = values if values.dtype.kind in "fi" else values.astype(float)
    others = [column for column in table if column not in typed]
    return table.assign(**typed)[columns + others].reset_index(drop=True)


def _each(names: pd.Series, change: Callable[[str], str]) -> pd.Series:
    """Changes each distinct name once, as columns are long and names few."""
    return names.map({name: change(name) for name in names.unique()}).astype(str)


def write_csv(path: Path, table: pd.DataFrame, encoding: str = "utf-8") -> None:
    """Puts an apostrophe before any text that a spreadsheet would run as a formula."""
    with replacing(path) as scratch, scratch.open("w", encoding=encoding, newline="") as file:
        writer = csv.writer(file)  # Its lines end in CRLF, so a lone CR in a name gets quoted too.
        writer.writerow(table)
        writer.writerows(zip(*(_cells(values) for _, values in table.items()), strict=True))


def _cells(values: pd.Series) -> np.ndarray:
    """Spells each distinct value once. Clients that share a model and test data repeat whole rows of numbers."""
    codes, distinct = pd.factorize(values)
    spelt = list(map(str, np.asarray(distinct)))
    if values.dtype.kind not in "fi":
        spelt = list(map(guarded, spelt))
    return np.array([*spelt, ""], dtype=object)[codes]  # A missing value has the code -1.


def read_csv(path: Path) -> pd.DataFrame:
    numbers = [column for column in pd.read_csv(path, nrows=0) if column not in _TEXT]
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(_TEXT, str),
        keep_default_na=False,
        na_values={column: [""] for column in numbers},
    )
    for column in _TEXT.intersection(table):
        table[column] = _each(table[column], lambda name: _GUARD.sub("", name))
    return table
