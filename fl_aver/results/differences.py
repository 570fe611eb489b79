"""Paired differences between runs: the fused UAR of one run's main arm minus another's, on the same utterances."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from fl_aver.results.gains import MISS, with_intervals
from fl_aver.results.run import Gain, Run
from fl_aver.results.scores import leading_arm, tally

Subset = Literal["predictions", "validation"]

_TAKE = ["seed", "utterance", "label"]
# A model that reads another modality may have set a few files aside.
_LEAST_SHARED = 0.95


@dataclass(frozen=True, eq=False)
class Scored:
    """What a run's main arm decided on its test or validation data."""

    run: Run
    arm: str | None
    rows: pd.DataFrame
    takes: pd.MultiIndex

    @classmethod
    def of(cls, run: Run, subset: Subset = "predictions") -> Scored:
        rows = getattr(run, subset)
        rows = rows[rows["branch"] == "fused"]
        arm = leading_arm(rows["arm"].unique())
        rows = rows[rows["arm"] == arm]
        return cls(run, arm, rows, pd.MultiIndex.from_frame(rows[_TAKE].drop_duplicates()))

    def pairs_with(self, other: Scored) -> bool:
        if self.run.classes != other.run.classes or self.takes.empty or other.takes.empty:
            return False
        return self.takes.isin(other.takes).sum() >= _LEAST_SHARED * max(len(self.takes), len(other.takes))

    def minus(self, baseline: Scored, among: int = 1) -> Gain:
        """The interval is widened so that, of `among` such intervals, all hold with 95% (Bonferroni)."""
        ahead, behind = self._shared_with(baseline), baseline._shared_with(self)
        decisions = tally(pd.concat([ahead, behind], ignore_index=True), self.run.counts, self.run.classes)
        # Runs that differ only in how they vote or fuse have the same networks, and so the same luck.
        random = not np.array_equal(self._losses(), baseline._losses(), equal_nan=True) or any(
            one.run.epsilon for one in (self, baseline)
        )
        rows = with_intervals(
            decisions, np.arange(len(decisions)) < len(ahead), len(self.run.classes), random, MISS / among
        )
        return next(Gain.of(row) for row in rows if row["metric"] == "uar")

    def _shared_with(self, other: Scored) -> pd.DataFrame:
        return self.rows[pd.MultiIndex.from_frame(self.rows[_TAKE]).isin(other.takes)]

    def _losses(self) -> np.ndarray:
        rounds = self.run.rounds
        return rounds.loc[(rounds["arm"] == self.arm) & (rounds["round"] > 0), "loss"].to_numpy(float)


@dataclass(frozen=True)
class Comparison:
    """`run` and `baseline` are positions in the list of runs."""

    run: int
    baseline: int
    gain: Gain


def comparable_groups(runs: Sequence[Run]) -> list[dict[int, Scored]]:
    """Runs that were tested on the same utterances, by position. A group's first is its baseline."""
    groups: list[dict[int, Scored]] = []
    # Noise is measured against a run without it.
    for position in sorted(range(len(runs)), key=lambda position: runs[position].epsilon is not None):
        scored = Scored.of(runs[position])
        if group := next((group for group in groups if scored.pairs_with(next(iter(group.values())))), None):
            group[position] = scored
        else:
            groups.append({position: scored})
    return groups


def comparisons(runs: Sequence[Run]) -> list[Comparison]:
    """Each run against the first that was tested on the same utterances. The intervals hold all at once."""
    groups = comparable_groups(runs)
    found = []
    for group in groups:
        (first, baseline), *others = group.items()
        found += [Comparison(run, first, scored.minus(baseline, len(runs) - len(groups))) for run, scored in others]
    return sorted(found, key=lambda comparison: comparison.run)
