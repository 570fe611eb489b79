"""What a run found, in plain words. The terminal and the HTML report say the same."""

import math
from dataclasses import dataclass
from typing import Any

import pandas as pd

from fl_aver.results.run import Gain, Run

ARM_TITLES = {"local": "Alone", "federated": "Federated", "centralized": "Centralized"}
METRIC_TITLES = {"accuracy": "Accuracy", "uar": "UAR", "f1": "Macro-F1"}
MISSING = "\N{EN DASH}"


@dataclass(frozen=True)
class Verdict:
    headline: str
    details: list[str]
    direction: int = 0  # 1 or -1 where the interval excludes zero.


def percent(share: float | None) -> str:
    return MISSING if share is None or math.isnan(share) else f"{100 * share:.1f}"


def points(difference: float) -> str:
    return MISSING if math.isnan(difference) else f"{100 * difference:+z.1f}"


def interval(gain: Gain) -> str:
    return f"{points(gain.low)} to {points(gain.high)}" if gain.has_interval else "none"


def duration(seconds: float) -> str:
    return MISSING if math.isnan(seconds) else f"{seconds:,.{int(seconds < 100)}f}"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def branch_title(branch: str) -> str:
    return f"{branch.capitalize()} fusion" if branch in ("late", "middle", "early") else branch.capitalize()


def client_title(client: str) -> str:
    return f"Client {client}" if client.isdecimal() else client


def corpus_title(run: Run) -> str:
    title = str(run.protocol.get("corpus", "Unnamed corpus"))
    return f"{title} (synthetic)" if run.protocol.get("synthetic") and "synthetic" not in title.lower() else title


def protocol_line(run: Run, sizes: bool = True) -> str:
    """Corpus, classes and protocol, short enough to stand under every figure."""
    protocol = run.protocol
    parts = [corpus_title(run), f"{len(run.classes)} classes"]
    if protocol.get("split"):
        parts.append(f"{str(protocol['split']).replace('_', '-')} split")
    for noun in ("client", "fold", "seed") if sizes else ():
        if given := protocol.get(f"{noun}s"):
            parts.append(counted(len(given) if isinstance(given, list) else given, noun))
    return ", ".join(parts)


def caveats(run: Run) -> list[str]:
    notes = list(run.protocol.get("caveats") or [])
    if run.protocol.get("synthetic") and not notes:
        notes.append("The corpus is synthetic: these scores show that the pipeline works, and are no real accuracy.")
    if skipped := run.summary.get("skipped"):
        notes.append(f"{counted(len(skipped), 'file')} skipped; summary.json gives the reasons.")
    return notes


def privacy_line(run: Run) -> str | None:
    stated = run.summary.get("privacy") or {}
    parts = [f"{name.replace('_', ' ')}: {setting(value)}" for name, value in stated.items() if value is not None]
    return "; ".join(parts) or None


def setting(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(setting, value))}]"
    return MISSING if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)


def per_client(run: Run, branch: str = "fused", metric: str = "uar") -> pd.DataFrame:
    """A row per client and a column per arm, with `gain` where there are the arms for it."""
    scores = run.client_scores[run.client_scores["branch"] == branch]
    table = scores.pivot(index=["client", "seed"], columns="arm", values=metric).reindex(columns=run.arms)
    if {"local", "federated"} <= set(run.arms):
        table["gain"] = table["federated"] - table["local"]
    return table.groupby("client").mean().reindex(run.clients).dropna(how="all")


def verdict(run: Run) -> Verdict:
    if not run.arms:
        why = " Under this privacy setting they stay at the sites." if run.summary.get("privacy") else ""
        return Verdict("This run holds no test scores.", [f"Each site's own report has its scores.{why}"])
    gain, accuracy = run.gain(), run.gain(metric="accuracy")
    if gain is None or accuracy is None:
        scores = ", ".join(f"{ARM_TITLES.get(arm, arm).lower()} {percent(run.score(arm))}%" for arm in run.arms)
        return Verdict(f"UAR: {scores}.", ["The gain from federation needs both the local and the federated arm."])

    size = f"{abs(100 * gain.gain):.1f} points of UAR"
    direction = (gain.low > 0) - (gain.high < 0)
    if direction:
        headline = f"Federation {'helps: it gains' if direction > 0 else 'hurts: it loses'} {size}"
        headline += f" against training alone (95% interval {interval(gain)})."
    elif gain.has_interval:
        headline = f"No clear gain: federation changes UAR by {points(gain.gain)} points against training alone,"
        headline += f" and the 95% interval ({interval(gain)}) holds zero."
    else:
        headline = f"Federation changes UAR by {points(gain.gain)} points against training alone."
        headline += " The test data is too little for an interval, so this may be chance."
    details = [
        f"UAR goes from {percent(run.score('local'))}% to {percent(run.score('federated'))}%."
        f" Accuracy changes by {points(accuracy.gain)} points (interval: {interval(accuracy)}).",
        _distance_closed(run, gain),
        _least_gain(run),
        _basis(run, gain),
    ]
    return Verdict(headline, [detail for detail in details if detail], direction)


def _distance_closed(run: Run, gain: Gain) -> str | None:
    distance = run.gain("centralized", "local")
    if distance is None:
        return None
    pooled = f"centralized training ({percent(run.score('centralized'))}%)"
    if distance.gain < 0.0005:
        return f"There is no distance to close: {pooled} is no better than training alone."
    share = gain.gain / distance.gain
    part = "none" if share <= 0 else "all" if share >= 1 else f"{share:.0%}"
    doubt = "" if distance.low > 0 or share <= 0 else ", though that distance may itself be chance"
    return f"Federation closes {part} of the distance to {pooled}{doubt}."


def _least_gain(run: Run) -> str | None:
    gains = per_client(run)["gain"].dropna()
    if len(gains) < 2:
        return None
    ahead = f"{(gains > 1e-12).sum():,} of {len(gains):,} clients gain"
    return f"{ahead}. The least gain is {points(gains.min())} points, at {client_title(str(gains.idxmin()))}."


def _basis(run: Run, gain: Gain) -> str | None:
    if not gain.has_interval:
        return None
    if run.predictions.empty:
        return f"Sites send only counts, so the interval is over the {gain.clusters:,} sites, not over their speakers."
    unit = "utterances" if (run.predictions["speaker"] == "").all() else "speakers"
    seeds, folds = (run.decisions[name].nunique() for name in ("seed", "fold"))
    basis = f"The interval rests on {gain.clusters:,} test {unit}"
    if seeds == folds == 1:
        return f"{basis} and one seed, so it leaves out the luck of training."
    return f"{basis}, {counted(folds, 'fold')} and {counted(seeds, 'seed')}."
