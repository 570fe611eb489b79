"""A difference between two sets of decisions, and how much it would vary. docs/report.md gives the method."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fl_aver.results.scores import METRICS, margins, metrics

# What is assumed of random training until seeds and folds show it: the deviation of a difference between
# trainings at scores near a half, and how many trainings that assumption is worth.
ASSUMED_LUCK, _WORTH_TRAININGS = 0.045, 3
_NOTHING = 1e-12


@dataclass(frozen=True)
class _Spread:
    variance: np.ndarray  # One for each metric.
    freedom: float


def numbered(decisions: pd.DataFrame, *keys: str) -> np.ndarray:
    """Numbers the distinct combinations of these columns from 0."""
    return _numbered(*(decisions[key] for key in keys))


def _numbered(*keys: np.ndarray | pd.Series) -> np.ndarray:
    combined = np.zeros(len(keys[0]), int)
    for key in keys:
        codes, distinct = pd.factorize(key)
        combined = pd.factorize(combined * len(distinct) + codes)[0]
    return combined


class _Side:
    """One model's decisions. A cell is one client under one seed, and the score is the mean over cells."""

    def __init__(self, decisions: pd.DataFrame, classes: int) -> None:
        self.decisions, self.classes = decisions, classes
        self.cell = numbered(decisions, "seed", "client")
        self.totals = margins(decisions, self.cell, self.cell.max() + 1, classes)
        self.scores = metrics(self.totals)
        self.score = self.scores.mean(axis=0)

    def leave_out(self, group: np.ndarray, groups: int) -> tuple[np.ndarray, float]:
        """How leaving each group out of all cells at once moves the score, and the degrees of freedom in that."""
        part = _numbered(group, self.cell)
        first = np.unique(part, return_index=True)[1]
        cell, group = self.cell[first], group[first]
        own = margins(self.decisions, part, len(first), self.classes)
        present = pd.factorize(group)[0]

        # Each cell is a stratum. One that leaves with its only group is measured against the other cells.
        peers = np.bincount(cell)[cell]
        alone = peers == 1
        kept = 1 - 1 / np.where(alone, present.max() + 1, peers)
        within = (metrics(self.totals[:, cell] - own) - self.scores[cell]) * np.sqrt(kept)[:, None]
        between = (self.score - self.scores[cell]) / np.sqrt(np.maximum(kept, _NOTHING))[:, None]
        moves = np.where(alone[:, None], between, within) / len(self.scores)
        influence = np.stack([np.bincount(group, column, groups) for column in moves.T], axis=1)

        # Groups of unequal weight tell less about the variance than their number suggests (Kish's effective size).
        weight = np.bincount(present, own[1].sum(axis=1) / self.totals[1].sum(axis=1)[cell])
        evenness = weight.mean() ** 2 / (weight**2).mean()
        freedom = (np.bincount(present, kept) / np.bincount(present)).sum()
        return influence, max(evenness * freedom, min(freedom, 1))


class Difference:
    """The decisions marked `ahead` minus the others, in each metric. Both are on the same test utterances."""

    def __init__(self, decisions: pd.DataFrame, ahead: np.ndarray, classes: int) -> None:
        self._decisions, self._masks = decisions, (ahead, ~ahead)
        self._sides = [_Side(decisions[mask], classes) for mask in self._masks]
        self.gain = self._sides[0].score - self._sides[1].score

    def half_width(self, miss: float, random_training: bool) -> np.ndarray:
        """Of the interval that misses the truth with the chance `miss`. NaN where the data allows none."""
        from scipy.special import ndtri, stdtrit  # Slow to import, and a study of one arm has no gains.

        speakers = self._spread("cluster")
        if speakers.freedom == 0:
            return np.full(len(METRICS), np.nan)
        if self._is_one_model():
            return np.zeros(len(METRICS))

        def width(extra: np.ndarray | float, extra_freedom: float) -> np.ndarray:
            variance = speakers.variance + extra
            doubt = speakers.variance**2 / speakers.freedom + extra**2 / extra_freedom
            freedom = np.maximum(variance**2 / np.maximum(doubt, _NOTHING**4), 1)  # Welch-Satterthwaite
            return stdtrit(freedom, 1 - miss / 2) * np.sqrt(variance)

        # Chance allows this much even where a few speakers gain exactly alike: the rule of three, and a binomial.
        size, gain = self._utterances(), np.abs(self.gain)
        three, binomial = (
            3 * np.log(miss) / np.log(0.05) / size,
            ndtri(1 - miss / 2) * np.sqrt(gain * (1 - gain) / size),
        )
        widths = [np.maximum(three, binomial), width(0, np.inf)]
        if random_training:
            widths.append(width(self._assumed_variance(), np.inf))
        # Seeds and folds add what they vary beyond the part that the speakers already show.
        for keys in (["seed"], ["seed", "fold"]):
            if self._decisions[keys[-1]].nunique() > 1 and (trainings := self._spread(*keys)).freedom > 0:
                extra = np.maximum(trainings.variance - self._spread("cluster", *keys).variance, 0)
                widths.append(width(extra, trainings.freedom))
        return np.max(widths, axis=0)

    def _spread(self, *keys: str) -> _Spread:
        group = numbered(self._decisions, *keys)
        (ahead, freedom), (behind, other_freedom) = (
            side.leave_out(group[mask], group.max() + 1) for side, mask in zip(self._sides, self._masks, strict=True)
        )
        return _Spread(((ahead - behind) ** 2).sum(axis=0), min(freedom, other_freedom))

    def _is_one_model(self) -> bool:
        """As a head is that is never shared."""
        ahead, behind = self._sides
        alike = np.array_equal(ahead.decisions["confidence"], behind.decisions["confidence"])
        return alike and np.array_equal(ahead.totals, behind.totals)

    def _utterances(self) -> float:
        """Per seed. An utterance that several clients are tested on is still one."""
        distinct = self._sides[0].decisions.drop_duplicates(["seed", "utterance"])
        return distinct["count"].sum() / distinct["seed"].nunique()

    def _assumed_variance(self) -> np.ndarray:
        """A few trainings often agree by chance, and one shows nothing of how they vary."""
        trainings = numbered(self._decisions, "seed", "fold").max() + 1
        score = (self._sides[0].score + self._sides[1].score) / 2
        trust = _WORTH_TRAININGS / (_WORTH_TRAININGS + trainings - 1)
        return trust * ASSUMED_LUCK**2 * 4 * score * (1 - score) / trainings
