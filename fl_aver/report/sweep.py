"""The report over several runs: each varied setting against score, gain and time."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fl_aver.report.blocks import GAIN_FORMATS, GAIN_TITLES, Figure, Report, Section, Table
from fl_aver.report.panels import ARM_STYLES, COLOURS, Plot, Series, nth_style
from fl_aver.report.svg import MUTED, Style
from fl_aver.results import wording
from fl_aver.results.comparison import choice, compare, varied_settings
from fl_aver.results.run import Run
from fl_aver.results.scores import naturally
from fl_aver.results.verdict import Verdict, verdict

_MOST_FIGURES, _MOST_NAMES = 10, 12
_SCORES = {
    "validation": ("Validation UAR", Style(COLOURS[4], 3)),
    "uar": ("Test UAR", ARM_STYLES["federated"]),
    "alone": ("Test UAR alone", ARM_STYLES["local"]),
}
_TIMES = {"seconds": ("Job (s)", Style(MUTED, 1)), "training_seconds": ("Training (s)", Style(COLOURS[3], 2))}


def comparison_report(runs: Sequence[Run]) -> Report:
    table, varied = compare(runs), varied_settings(runs)
    best, headline = choice(runs)
    gains = [gain for run in runs if (gain := run.gain())]
    details = []
    if best is not None:
        details.append(verdict(runs[best]).headline)
        details.append("The highest test score would be an optimistic choice, so test scores pick nothing here.")
    if gains:
        helps, hurts = sum(gain.low > 0 for gain in gains), sum(gain.high < 0 for gain in gains)
        details.append(
            f"Of {wording.counted(len(gains), 'run')} with both arms, federation clearly helps in {helps} and clearly"
            f" hurts in {hurts}. Each interval stands alone: among many runs, some exclude zero by chance."
        )
    figures = [_against(key, values, table) for key, values in list(varied.items())[:_MOST_FIGURES]]
    protocols = "; ".join(dict.fromkeys(wording.protocol_line(run, sizes=False) for run in runs))
    classes = ", ".join(dict.fromkeys(name for run in runs for name in run.classes))
    return Report(
        title=f"Comparison of {len(runs)} runs",
        source=f"{protocols}. Classes: {classes}.",
        verdict=Verdict(headline, details),
        highlights=[],
        caveats=list(dict.fromkeys(caveat for run in runs for caveat in wording.caveats(run))),
        sections=[
            Section("Runs", [_runs(runs, table, list(varied), best)]),
            Section("Privacy", _privacy(runs, table)),
            Section("Settings", figures),
        ],
        facts={
            f"Run {name}": "; ".join(filter(None, [wording.protocol_line(run), wording.privacy_line(run)]))
            for name, run in zip(table["run"], runs, strict=True)
        },
    )


def _runs(runs: Sequence[Run], table: pd.DataFrame, keys: list[str], best: int | None) -> Table:
    shares = {name: title for name, (title, _) in _SCORES.items()} | {"accuracy": "Test accuracy"} | GAIN_TITLES
    others = {name: title for name, (title, _) in _TIMES.items()} | {
        "epsilon": "Epsilon",
        "membership_auc": "Membership AUC",
    }
    arms = [wording.ARM_TITLES.get(str(run.main_arm), wording.MISSING) for run in runs]
    named = {"Run": table["run"], **{key: _numbers_if_all(table[key]) for key in keys}}
    numbers = {title: 100 * table[name] for name, title in shares.items()} | {
        title: table[name] for name, title in others.items()
    }
    frame = pd.DataFrame(named | ({"Arm": arms} if len(set(arms)) > 1 else {}) | numbers).dropna(axis=1, how="all")
    caption = (
        f"Fused scores in %{f', {arms[0].lower()}' if len(set(arms)) == 1 else ''}, and UAR gains over training alone."
        " A job that reuses trainings is quick; the training time counts them in full, summed over arms and clients."
    )
    formats = {**GAIN_FORMATS, **dict.fromkeys([*keys, "Epsilon"], "g"), "Membership AUC": ".3f"}
    return Table("comparison", caption, frame, formats, marked=best)


def _numbers_if_all(shown: pd.Series) -> pd.Series:
    """Names such as `007` are no numbers, since they would not be written back the same."""
    numbers = pd.to_numeric(shown, errors="coerce")
    return numbers if (numbers.map("{:g}".format) == shown).all() else shown


def _places(values: list[Any]) -> tuple[np.ndarray, list[str], str]:
    """Where each run stands on the x axis: at one of a few named places, or on a scale if a search tried many."""
    shown = list(map(wording.setting, values))
    numbers = sorted({value for value in values if isinstance(value, int | float)})
    if len(numbers) > _MOST_NAMES and len(numbers) == len(set(shown)):
        wide = numbers[0] > 0 and numbers[-1] > 50 * numbers[0]
        return (np.log10(values), [], "log10 of ") if wide else (np.array(values, float), [], "")
    names = list(dict.fromkeys([*map(wording.setting, numbers), *naturally(shown)]))
    return np.array([names.index(name) for name in shown], float), names, ""


def _trend(name: str, style: Style, x: np.ndarray, values: pd.Series, joined: bool = True) -> list[Series]:
    """The mean at each place, over fainter marks for the runs where there are several."""
    means = values.groupby(x).mean()
    runs = [Series("", x, values, style, size=0.6, opacity=0.4)] if len(means) < len(x) else []
    return [*runs, Series(name, means.index, means, style, joined=joined)]


def _against(key: str, values: list[Any], table: pd.DataFrame) -> Figure:
    x, names, scale = _places(values)
    joined = bool(names) and all(isinstance(value, int | float) for value in values)
    scores = [part for name, look in _SCORES.items() for part in _trend(*look, x, 100 * table[name], joined)]
    times = [part for name, look in _TIMES.items() for part in _trend(*look, x, table[name], joined)]
    panels = [Plot("Fused UAR (%)", scores, scale + key, names=names)]
    if table["gain"].notna().any():
        # Runs with one value stand side by side, so that each interval can be seen.
        beside = table.groupby(x)["run"].transform(lambda runs: (np.arange(len(runs)) + 0.5) / len(runs) - 0.5)
        gain, low, high = (100 * table[name] for name in GAIN_TITLES)
        series = Series("", x + 0.7 * bool(names) * beside.to_numpy(float), gain, Style(), low, high, size=0.7)
        panels.append(Plot("Gain, with 95% interval (points)", [series], scale + key, 0, names))
    panels.append(Plot("Time (s)", times, scale + key, names=names, include=[0]))
    caption = f"Score, gain and time against {key}."
    if len(set(x)) < len(x):
        caption += " Small marks are single runs, and large ones their mean."
    return Figure(f"setting-{re.sub(r'[^A-Za-z0-9_.]', '-', key)[:80]}", caption, panels)


def _privacy(runs: Sequence[Run], table: pd.DataFrame) -> list[Figure]:
    if table["epsilon"].isna().all():
        return []
    # The budget that is spent differs a little from the one that was asked for.
    x, names, scale = _places([float(f"{value:.3g}") if value >= 0 else "no noise" for value in table["epsilon"]])
    stated = [run.summary.get("privacy") or {} for run in runs]
    kinds = np.array(
        [", ".join(str(one[key]) for key in ("unit", "trust") if one.get("epsilon") and one.get(key)) for one in stated]
    )
    scores, attacks = [], []
    for number, kind in enumerate(dict.fromkeys(kinds)):
        own, style = kinds == kind, nth_style(2 * number)
        name = f"Protected: {kind}" if kind else "Without noise" if table["epsilon"][own].isna().all() else "Protected"
        scores += _trend(name, style, x[own], 100 * table["accuracy"][own])
        attacks += _trend(name, style, x[own], table["membership_auc"][own])
    alone = pd.Series([100 * run.score("local", metric="accuracy") for run in runs])
    scores += _trend("Alone", ARM_STYLES["local"], x, alone)
    panels = [Plot("Fused test accuracy (%)", scores, f"{scale}epsilon", names=names)]
    caption = "Accuracy against the privacy budget; a smaller epsilon protects more."
    if table["membership_auc"].notna().any():
        panels.append(Plot("Membership test (AUC)", attacks, f"{scale}epsilon", 0.5, names))
        caption += " Beside it, a membership test on the branch that leaks most: 0.5 is guessing."
    return [Figure("privacy", caption, panels, 2)]
