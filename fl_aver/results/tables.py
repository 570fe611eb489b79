"""The tables of a run, and their CSV form."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from fl_aver.files import replacing

_PREDICTED = ("seed", "fold", "arm", "client", "speaker", "utterance", "label", "branch")
COLUMNS = {
    "predictions": _PREDICTED,
    "validation": _PREDICTED,
    "counts": ("seed", "fold", "arm", "client", "branch", "label", "predicted", "count"),
    "windows": ("seed", "fold", "arm", "client", "branch", "windows", "correct"),
    "holdings": ("seed", "fold", "client", "subset", "emotion", "utterances"),
    "rounds": (
        *("seed", "fold", "arm", "branch", "client", "round"),
        *("loss", "validation_loss", "validation_score", "seconds", "bytes_sent"),
    ),
}
_TEXT = {"arm", "client", "speaker", "utterance", "label", "predicted", "branch", "subset", "emotion"}
_WHOLE = {"seed", "fold", "round", "count", "windows", "correct", "utterances"}

# Apostrophes that are already there get one more, so that taking one off is always right.
_FORMULA = r"'*[\s]*[=+\-@]"
_NEEDS_GUARD = re.compile(f"^(?={_FORMULA})")
_GUARD = re.compile(f"^'(?={_FORMULA})")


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


def probability_columns(classes: list[str]) -> list[str]:
    return [f"p_{name}" for name in classes]


def conform(name: str, table: pd.DataFrame | None, classes: list[str]) -> pd.DataFrame:
    """The table with its documented columns, in order and with their types, followed by any others."""
    columns = [*COLUMNS[name], *(probability_columns(classes) if COLUMNS[name] is _PREDICTED else [])]
    if table is None or table.empty:
        table = pd.DataFrame(columns=columns)
    typed = {}
    for column in columns:
        values = table[column]
        if column in _TEXT:
            typed[column] = values.fillna("").astype(str)
        elif column in _WHOLE:
            typed[column] = values.astype("int64")
        else:
            typed[column] = values if values.dtype.kind in "fi" else values.astype(float)
    others = [column for column in table if column not in typed]
    return table.assign(**typed)[columns + others].reset_index(drop=True)


def as_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula."""
    return _NEEDS_GUARD.sub("'", cell)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    guarded = table.copy()
    for column in table.select_dtypes(exclude="number"):
        names = table[column].astype(str)
        guarded[column] = names.map({name: as_text(name) for name in names.dropna().unique()})
    with replacing(path) as scratch:
        guarded.to_csv(scratch, index=False, lineterminator="\r\n")  # With CRLF, a lone CR in a name gets quoted too.


def read_csv(path: Path) -> pd.DataFrame:
    numbers = [column for column in pd.read_csv(path, nrows=0) if column not in _TEXT]
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(_TEXT, str),
        keep_default_na=False,
        na_values={column: [""] for column in numbers},
        float_precision="round_trip",
    )
    for column in _TEXT.intersection(table):
        table[column] = table[column].map({name: _GUARD.sub("", name) for name in table[column].unique()})
    return table
