"""Paired differences between arms, with 95% intervals. docs/report.md gives the method and its measured coverage."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fl_aver.results.scores import METRICS, in_order, margins, metrics, naturally

PAIRS = [("federated", "local"), ("centralized", "local"), ("federated", "centralized"), ("others", "local")]
GAIN_COLUMNS = ["arm", "baseline", "branch", "metric", "gain", "low", "high", "clusters"]
_NOTHING = 1e-12


@dataclass(frozen=True)
class _Spread:
    variance: np.ndarray  # One for each metric.
    freedom: float


def _numbered(*keys: np.ndarray) -> np.ndarray:
    """Numbers the distinct combinations of `keys` from 0."""
    combined = np.zeros(len(keys[0]), int)
    for key in keys:
        codes, distinct = pd.factorize(key)
        combined = pd.factorize(combined * len(distinct) + codes)[0]
    return combined


def _sums(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    return np.stack([np.bincount(group, column) for column in values.T], axis=1)


class _Pair:
    """Two arms' decisions for one branch. A cell is one client under one seed, and the gain is the mean over cells."""

    def __init__(self, decisions: pd.DataFrame, in_arm: np.ndarray, classes: int) -> None:
        self.sides = [(decisions[mask], mask) for mask in (in_arm, ~in_arm)]
        self.classes = classes
        self.cell = _cells(decisions)
        self.totals = self._margins(self.cell)
        self.differences = metrics(self.totals[0]) - metrics(self.totals[1])
        self.gain = self.differences.mean(axis=0)
        self.sizes = self.totals[0][1].sum(axis=1)

    def _margins(self, group: np.ndarray) -> list[np.ndarray]:
        return [margins(rows, group[mask], group.max() + 1, self.classes) for rows, mask in self.sides]

    def spread(self, *keys: np.ndarray) -> _Spread:
        """The jackknife variance of the gain when each group of decisions is left out of all cells at once."""
        group = _numbered(*keys)
        groups = group.max() + 1
        part = _numbered(group, self.cell)
        first = np.unique(part, return_index=True)[1]
        cell, group = self.cell[first], group[first]
        parts = self._margins(part)
        arm, baseline = (total[:, cell] - own for total, own in zip(self.totals, parts, strict=True))

        # Each cell is a stratum. One that leaves with its only group is measured against the other cells.
        peers = np.bincount(cell)[cell]
        alone = peers == 1
        kept = 1 - 1 / np.where(alone, groups, peers)
        within = (metrics(arm) - metrics(baseline) - self.differences[cell]) * np.sqrt(kept)[:, None]
        between = (self.gain - self.differences[cell]) / np.sqrt(np.maximum(kept, _NOTHING))[:, None]
        influence = _sums(np.where(alone[:, None], between, within), group) / len(self.differences)

        # Groups of unequal weight tell less about the variance than their number suggests (Kish's effective size).
        weight = np.bincount(group, parts[0][1].sum(axis=1) / self.sizes[cell])
        evenness = weight.mean() ** 2 / (weight**2).mean()
        freedom = (np.bincount(group, kept) / np.bincount(group)).sum()
        return _Spread((influence**2).sum(axis=0), max(evenness * freedom, min(freedom, 1)))

    def narrowest(self, seeds: int) -> np.ndarray:
        """The half-width that chance allows, even where a few speakers happen to gain exactly alike."""
        arm, baseline = (rows["confidence"].to_numpy() for rows, _ in self.sides)
        if np.array_equal(arm, baseline) and np.array_equal(self.totals[0], self.totals[1]):
            return np.zeros(len(METRICS))  # One model in both arms, such as a head that is never shared.
        # An utterance that several clients are tested on is still one.
        distinct = self.sides[0][0].drop_duplicates(["seed", "utterance"])
        size, gain = distinct["count"].sum() / seeds, np.abs(self.gain)
        return np.maximum(3 / size, 1.96 * np.sqrt(gain * (1 - gain) / size))  # The rule of three, and a binomial.


def _cells(decisions: pd.DataFrame) -> np.ndarray:
    return _numbered(decisions["seed"].to_numpy(), decisions["client"].cat.codes.to_numpy())


def _half_width(pair: _Pair, cluster: np.ndarray, seed: np.ndarray, fold: np.ndarray) -> np.ndarray:
    from scipy.special import stdtrit  # Slow to import, and a study of one arm has no gains.

    speakers = pair.spread(cluster)
    if speakers.freedom == 0:
        return np.full(len(METRICS), np.nan)
    widths = [
        pair.narrowest(len(pd.unique(seed))),
        stdtrit(max(speakers.freedom, 1), 0.975) * np.sqrt(speakers.variance),
    ]
    # Training is random too. Seeds and folds add what they vary beyond the part that the speakers already show.
    for keys in ([seed], [seed, fold]):
        if np.ptp(keys[-1]) > 0 and (trainings := pair.spread(*keys)).freedom > 0:
            extra = np.maximum(trainings.variance - pair.spread(cluster, *keys).variance, 0)
            variance = speakers.variance + extra
            doubt = speakers.variance**2 / speakers.freedom + extra**2 / trainings.freedom
            freedom = np.maximum(variance**2 / np.maximum(doubt, _NOTHING**4), 1)  # Welch-Satterthwaite
            widths.append(stdtrit(freedom, 0.975) * np.sqrt(variance))
    return np.max(widths, axis=0)


def paired_gain(decisions: pd.DataFrame, classes: int, arm: str, baseline: str) -> list[dict[str, Any]]:
    """`arm` minus `baseline` in each metric, for one branch, over the clients that have both. NaN means no interval."""
    in_arm, in_baseline = ((decisions["arm"] == name).to_numpy() for name in (arm, baseline))
    cell = _cells(decisions)
    paired = (in_arm | in_baseline) & (np.bincount(cell, in_arm) * np.bincount(cell, in_baseline) > 0)[cell]
    if not paired.any():
        return []
    decisions = decisions[paired]
    pair = _Pair(decisions, in_arm[paired], classes)
    cluster, seed, fold = (decisions[name].to_numpy() for name in ("cluster", "seed", "fold"))
    about = {"arm": arm, "baseline": baseline, "clusters": len(pd.unique(cluster))}
    width = _half_width(pair, cluster, seed, fold)
    lows, highs = np.maximum(pair.gain - width, -1), np.minimum(pair.gain + width, 1)
    return [
        {**about, "metric": metric, "gain": gain, "low": low, "high": high}
        for metric, gain, low, high in zip(METRICS, pair.gain, lows, highs, strict=True)
    ]


def all_gains(decisions: pd.DataFrame, classes: int) -> pd.DataFrame:
    """Every pair of arms that the run has, for each branch and metric."""
    rows = []
    for branch in in_order(decisions["branch"].unique()):
        own = decisions[decisions["branch"] == branch]
        rows += [{**row, "branch": branch} for pair in PAIRS for row in paired_gain(own, classes, *pair)]
    return pd.DataFrame(rows, columns=GAIN_COLUMNS)


def site_gains(decisions: pd.DataFrame, classes: int) -> list[dict[str, Any]]:
    """The same for each site, with an interval over its own speakers."""
    by_site = dict(iter(decisions.groupby("client", observed=True)))
    return [
        {"client": site, **row}
        for site in naturally(by_site)
        for row in all_gains(by_site[site], classes).to_dict("records")
    ]
