"""Figures of several runs' scores, gains and times against the settings in which they differ."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fl_aver.report.blocks import GAIN_TITLES, Figure
from fl_aver.report.panels import ARM_STYLES, COLOURS, Plot, Series, nth_style
from fl_aver.report.svg import MUTED, Style
from fl_aver.results.comparison import validated_alike, varied_settings
from fl_aver.results.differences import comparable_groups
from fl_aver.results.run import Run
from fl_aver.results.scores import naturally
from fl_aver.results.wording import setting

SCORES = {
    "validation": ("Validation UAR", Style(COLOURS[4], 3)),
    "uar": ("Test UAR", ARM_STYLES["federated"]),
    "alone": ("Test UAR alone", ARM_STYLES["local"]),
}
TIMES = {"seconds": ("Job (s)", Style(MUTED, 1)), "training_seconds": ("Training (s)", Style(COLOURS[3], 2))}
_MOST_FIGURES = 10
# Values that span more than this factor stand on a log scale.
_WIDE = 50


@dataclass(frozen=True)
class _Scale:
    """Where each run stands on the x axis: at its number, or at one of a few named places."""

    x: np.ndarray
    tags: np.ndarray
    label: str
    names: Sequence[str] = ()

    @classmethod
    def of(cls, label: str, values: Sequence[Any], tags: Sequence[str]) -> _Scale:
        """A run that lacks a numeric setting, as FedAvg lacks `mu`, has no place."""
        if all(value is None or type(value) in (int, float) for value in values):
            return cls(np.array(values, float), np.array(tags), label)
        shown = list(map(setting, values))
        numbers = sorted(value for value in values if isinstance(value, int | float))
        names = list(dict.fromkeys([*map(setting, numbers), *naturally(shown)]))
        places = pd.Series([names.index(name) for name in shown], dtype=float)
        # Runs with one name each get a lane there.
        lanes = places.groupby(places).transform(lambda alike: (np.arange(len(alike)) + 0.5) / len(alike) - 0.5)
        return cls((places + 0.85 * lanes).to_numpy(), np.array(tags), label, names)

    @property
    def repeats(self) -> bool:
        return pd.Series(self.x).dropna().duplicated().any()

    def plot(self, title: str, series: Sequence[Series], **options: Any) -> Plot:
        log = not self.names and np.nanmax(self.x) > _WIDE * np.nanmin(self.x) > 0
        return Plot(title, series, self.label + " (log scale)" * bool(log), names=self.names, log=bool(log), **options)

    def dots(self, name: str, style: Style, values: pd.Series, joined: bool = True) -> Series:
        """A dot for each run. They are joined only along a number, and if nothing else differs between them."""
        order = np.argsort(self.x, kind="stable")
        joined = joined and not self.names and not self.repeats
        return Series(
            name, self.x[order], values.to_numpy()[order], style, joined=joined, labels=list(self.tags[order])
        )


def settings(runs: Sequence[Run], table: pd.DataFrame, tags: Sequence[str]) -> list[Figure]:
    varied = list(varied_settings(runs).items())[:_MOST_FIGURES]
    # A line says that only the setting has changed, so scores on different utterances get none.
    one_test = len(comparable_groups(runs)) == 1
    joined = {"validation": validated_alike(runs), "uar": one_test, "alone": one_test}
    return [_against(_Scale.of(key, values, tags), table, joined) for key, values in varied]


def _against(scale: _Scale, table: pd.DataFrame, joined: dict[str, bool]) -> Figure:
    scores = [scale.dots(*look, 100 * table[name], joined[name]) for name, look in SCORES.items()]
    panels = [scale.plot("Fused UAR (%)", scores)]
    if table["gain"].notna().any():
        gain, low, high = (100 * table[name] for name in GAIN_TITLES)
        series = Series("", scale.x, gain, Style(), low, high, size=0.7, labels=list(scale.tags))
        panels.append(scale.plot("Gain, with 95% interval (points)", [series], reference=0))
    panels.append(scale.plot("Time (s)", [scale.dots(*look, table[name]) for name, look in TIMES.items()], include=[0]))
    caption = f"Score, gain and time against {scale.label}. Each dot is the run that is named beside it."
    if not joined["validation"] and table["validation"].notna().any():
        caption += " The runs were validated on different utterances or labels, so those scores do not compare."
    name = re.sub(r"[^A-Za-z0-9_.]", "-", scale.label)[:80]
    return Figure(f"setting-{name}", caption, panels, len(panels))


def privacy(runs: Sequence[Run], table: pd.DataFrame, tags: Sequence[str]) -> list[Figure]:
    noised = table["epsilon"].notna()
    if not noised.any():
        return []
    scale = _Scale.of("epsilon", [run.epsilon for run in runs], tags)
    stated = [run.summary.get("privacy") or {} for run in runs]
    kinds = pd.Series([", ".join(str(one[key]) for key in ("unit", "trust") if one.get(key)) for one in stated])
    span = [np.nanmin(scale.x), np.nanmax(scale.x)]

    def series(values: pd.Series) -> list[Series]:
        found = [
            scale.dots(
                f"Protected: {kind}" if kind else "Protected", nth_style(2 * number), values.where(kinds == kind)
            )
            for number, kind in enumerate(kinds[noised].unique())
        ]
        # No noise is no epsilon, so such a run is a level to compare with.
        for number, run in enumerate(table.index[~noised]):
            found.append(
                Series(f"Without noise (run {tags[run]})", span, values[run], Style(MUTED, number + 2), joined=True)
            )
        return found

    alone = pd.Series([100 * run.score("local", metric="accuracy") for run in runs])
    scores = [*series(100 * table["accuracy"]), scale.dots("Alone", ARM_STYLES["local"], alone)]
    panels = [scale.plot("Fused test accuracy (%)", scores)]
    caption = "Accuracy against the privacy budget; a smaller epsilon protects more."
    if table["membership_auc"].notna().any():
        panels.append(scale.plot("Membership test (AUC)", series(table["membership_auc"]), reference=0.5))
        caption += " Beside it, a membership test on the branch that leaks most: 0.5 is guessing."
    return [Figure("privacy", caption, panels, 2)]
