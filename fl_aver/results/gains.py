"""Paired differences between the arms of a run, with 95% intervals."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from fl_aver.results.jackknife import Difference, numbered
from fl_aver.results.scores import METRICS, in_order, naturally

PAIRS = [("federated", "local"), ("centralized", "local"), ("federated", "centralized"), ("others", "local")]
GAIN_COLUMNS = ["arm", "baseline", "branch", "metric", "gain", "low", "high", "clusters"]
MISS = 0.05


def paired_gain(
    decisions: pd.DataFrame, classes: int, arm: str, baseline: str, random_training: bool = True
) -> list[dict[str, Any]]:
    """`arm` minus `baseline` in each metric, for one branch, over the clients that have both. NaN means no interval."""
    in_arm, in_baseline = ((decisions["arm"] == name).to_numpy() for name in (arm, baseline))
    cell = numbered(decisions, "seed", "client")
    paired = (in_arm | in_baseline) & (np.bincount(cell, in_arm) * np.bincount(cell, in_baseline) > 0)[cell]
    if not paired.any():
        return []
    rows = with_intervals(decisions[paired], in_arm[paired], classes, random_training)
    return [{"arm": arm, "baseline": baseline, **row} for row in rows]


def with_intervals(
    decisions: pd.DataFrame, ahead: np.ndarray, classes: int, random_training: bool, miss: float = MISS
) -> list[dict[str, Any]]:
    """The decisions marked `ahead` minus the others: a row for each metric."""
    difference = Difference(decisions, ahead, classes)
    gains, width = difference.gain, difference.half_width(miss, random_training)
    clusters = decisions["cluster"].nunique()
    return [
        {"clusters": clusters, "metric": metric, "gain": gain, "low": low, "high": high}
        for metric, gain, low, high in zip(
            METRICS, gains, np.maximum(gains - width, -1), np.minimum(gains + width, 1), strict=True
        )
    ]


def all_gains(decisions: pd.DataFrame, classes: int, random: Collection[tuple[str, str]]) -> pd.DataFrame:
    """Every pair of arms that the run has, for each branch and metric. `random` is `Run.randomly_trained`."""
    rows = []
    for branch in in_order(decisions["branch"].unique()):
        own = decisions[decisions["branch"] == branch]
        for pair in PAIRS:
            found = paired_gain(own, classes, *pair, any((arm, branch) in random for arm in pair))
            rows += [{**row, "branch": branch} for row in found]
    return pd.DataFrame(rows, columns=GAIN_COLUMNS)


def site_gains(decisions: pd.DataFrame, classes: int, random: Collection[tuple[str, str]]) -> list[dict[str, Any]]:
    """The same for each site, with an interval over its own speakers."""
    by_site = dict(iter(decisions.groupby("client", observed=True)))
    return [
        {"client": site, **row}
        for site in naturally(by_site)
        for row in all_gains(by_site[site], classes, random).to_dict("records")
    ]
