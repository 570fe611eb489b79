"""A finished run, as notebooks and reports see it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from fl_aver.results.gains import GAIN_COLUMNS
from fl_aver.results.scores import (
    FUSIONS,
    METRICS,
    client_scores,
    emotion_scores,
    in_order,
    leading_arm,
    naturally,
    tally,
)

CURVES = ["loss", "validation_loss", "validation_score"]


@dataclass(frozen=True, eq=False)
class Run:
    """The content of a run folder. docs/run-folder.md describes each table. Scores are shares, from 0 to 1."""

    folder: Path
    config: dict[str, Any] = field(repr=False)
    summary: dict[str, Any] = field(repr=False)
    predictions: pd.DataFrame = field(repr=False)
    validation: pd.DataFrame = field(repr=False)
    counts: pd.DataFrame = field(repr=False)
    windows: pd.DataFrame = field(repr=False)
    holdings: pd.DataFrame = field(repr=False)
    rounds: pd.DataFrame = field(repr=False)
    embeddings: pd.DataFrame = field(repr=False)
    speakers: pd.DataFrame = field(repr=False)

    @property
    def protocol(self) -> dict[str, Any]:
        return self.summary["protocol"]

    @property
    def classes(self) -> list[str]:
        return list(self.protocol["classes"])

    @cached_property
    def arms(self) -> list[str]:
        """The arms that have test scores."""
        return in_order(self.scores["arm"])

    @cached_property
    def branches(self) -> list[str]:
        return in_order(self.scores["branch"])

    @cached_property
    def clients(self) -> list[str]:
        return naturally(self.client_scores["client"])

    @property
    def main_arm(self) -> str | None:
        return leading_arm(self.arms)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Test scores per arm and branch."""
        return pd.DataFrame(self.summary["scores"], columns=["arm", "branch", *METRICS])

    @cached_property
    def gains(self) -> pd.DataFrame:
        """`arm` minus `baseline` per branch and metric. `low` and `high` are the 95% interval, or NaN."""
        gains = pd.DataFrame(self.summary["gains"], columns=GAIN_COLUMNS)
        return gains.astype(dict.fromkeys(["gain", "low", "high"], float))

    @cached_property
    def decisions(self) -> pd.DataFrame:
        return tally(self.predictions, self.counts, self.classes)

    @cached_property
    def client_scores(self) -> pd.DataFrame:
        """Test scores per arm, branch, client and seed."""
        if sent := self.summary.get("site_scores"):
            return pd.DataFrame(sent)
        return client_scores(self.decisions, len(self.classes))

    @cached_property
    def emotion_scores(self) -> pd.DataFrame:
        """Precision, recall and F1 per arm, branch, client and emotion."""
        return emotion_scores(self.decisions, self.classes, ["arm", "branch", "client"])

    @cached_property
    def learning_curves(self) -> pd.DataFrame:
        """Losses and the validation score per arm, branch and round: the mean over clients, folds and seeds."""
        trained = self.rounds[self.rounds["round"] > 0]
        return trained.groupby(["arm", "branch", "round"], as_index=False)[CURVES].mean()

    @property
    def validation_score(self) -> float | None:
        """The figure to choose settings by: fused UAR on validation data, or None where there is none."""
        fused = {row["arm"]: row["uar"] for row in self.summary["validation"] if row["branch"] == "fused"}
        return fused.get(leading_arm(fused))

    @property
    def epsilon(self) -> float | None:
        """The privacy budget, where the federated model has noise."""
        return (self.summary.get("privacy") or {}).get("epsilon")

    @cached_property
    def randomly_trained(self) -> set[tuple[str, str]]:
        """The arms and branches that rest on luck: that of gradient descent, or of privacy noise."""
        noised = self.rounds["arm"].isin(["federated", "others"] if self.epsilon else [])
        trained = self.rounds.loc[(self.rounds["round"] > 0) | noised, ["arm", "branch"]].drop_duplicates()
        return {(arm, name) for arm, branch in trained.to_numpy() for name in (branch, "late", "fused")}

    def is_never_federated(self, branch: str) -> bool:
        """Whether each client trains it alone in the federated arm too, so that there is no gain to speak of."""
        rounds = self.rounds[self.rounds["arm"] == "federated"]
        own = rounds if branch in FUSIONS else rounds[rounds["branch"] == branch]
        gain = self.gain(branch=branch)
        return gain is not None and gain.gain == 0 and not own["bytes_sent"].sum()

    def score(self, arm: str | None, branch: str = "fused", metric: str = "uar") -> float:
        """One test score, or NaN if the run lacks it."""
        found = (row[metric] for row in self.summary["scores"] if (row["arm"], row["branch"]) == (arm, branch))
        return next(found, float("nan"))

    def gain(
        self,
        arm: str = "federated",
        baseline: str = "local",
        branch: str = "fused",
        metric: str = "uar",
        site: str | None = None,
    ) -> Gain | None:
        """The mean over clients, or that of one `site` where each is tested on its own recordings."""
        own = (row for row in self.summary.get("site_gains", ()) if row["client"] == site)
        for row in self.summary["gains"] if site is None else own:
            if (row["arm"], row["baseline"], row["branch"], row["metric"]) == (arm, baseline, branch, metric):
                return Gain.of(row)
        return None


@dataclass(frozen=True)
class Gain:
    """A difference between arms and its 95% interval, whose ends are NaN where there is none."""

    gain: float
    low: float
    high: float
    clusters: int

    @classmethod
    def of(cls, row: dict[str, Any]) -> Gain:
        low, high = (float("nan") if row[end] is None else row[end] for end in ("low", "high"))
        return cls(row["gain"], low, high, row["clusters"])

    @property
    def has_interval(self) -> bool:
        return self.low <= self.high

    @property
    def direction(self) -> int:
        """1 or -1 where the interval excludes zero."""
        return int(self.low > 0) - int(self.high < 0)
