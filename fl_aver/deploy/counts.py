"""Confusion counts: all that a coordinator learns of how a site's models did."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import Field

from fl_aver.results.run import Run
from fl_aver.results.scores import BRANCHES, tally
from fl_aver.settings import plain, settings


@settings
class Confusion:
    seed: int
    arm: Literal["local", "federated"]
    branch: Annotated[str, Field(pattern=f"^({'|'.join(BRANCHES)})$")]
    # A row for each true class and a column for each predicted one.
    counts: tuple[tuple[Annotated[int, Field(ge=0, le=10**9)], ...], ...]


def confusions_of(run: Run, fewest: int) -> list[dict[str, Any]]:
    """Summed over folds, since a small fold's counts would be single predictions."""
    decisions, classes = tally(run.predictions, run.counts, run.classes), range(len(run.classes))
    found = []
    for (seed, arm, branch), rows in decisions.groupby(["seed", "arm", "branch"], observed=True):
        if len(rows) >= fewest:
            table = pd.crosstab(rows["label"], rows["predicted"]).reindex(index=classes, columns=classes, fill_value=0)
            found.append(plain(Confusion(seed=int(seed), arm=arm, branch=branch, counts=table.to_numpy().tolist())))
    return found


def count_rows(site: str, confusions: Any, classes: Sequence[str], seeds: Sequence[int]) -> list[dict[str, Any]]:
    """Raises ValueError or TypeError if the site sent anything else than `confusions_of` makes."""
    rows = []
    for confusion in (Confusion(**fields) for fields in confusions):
        if confusion.seed not in seeds:
            raise ValueError("not a seed of this study")
        where = {"seed": confusion.seed, "fold": 0, "arm": confusion.arm, "client": site, "branch": confusion.branch}
        rows += [
            {**where, "label": label, "predicted": predicted, "count": count}
            for label, row in zip(classes, confusion.counts, strict=True)
            for predicted, count in zip(classes, row, strict=True)
        ]
    return rows
