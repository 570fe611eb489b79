"""What a run found, in plain words. The terminal and the HTML report say the same."""

import math
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

import pandas as pd

from fl_aver.results.run import Gain, Run

ARM_TITLES = {
    "local": "Alone",
    "federated": "Federated",
    "centralized": "Centralized",
    "others": "Others",
    "model": "Saved model",
}
METRIC_TITLES = {"accuracy": "Accuracy", "uar": "UAR", "f1": "Macro-F1"}
MISSING = "\N{EN DASH}"
NOT_FEDERATED = "not federated"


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
    if title == "Manifest" and (table := (run.config.get("dataset") or {}).get("root")):
        title = f"Corpus in {PureWindowsPath(table).name}"
    return f"{title} (synthetic)" if run.protocol.get("synthetic") and "synthetic" not in title.lower() else title


def protocol_line(run: Run, sizes: bool = True) -> str:
    """Corpus, classes and protocol, short enough to stand under every figure."""
    protocol = run.protocol
    parts = [corpus_title(run), f"{len(run.classes)} classes"]
    if protocol.get("split"):
        parts.append(f"{str(protocol['split']).replace('_', '-').removesuffix(' split')} split")
    for noun in ("client", "fold", "seed") if sizes else ():
        if given := protocol.get(f"{noun}s"):
            parts.append(counted(len(given) if isinstance(given, list) else given, noun))
    return ", ".join(parts)


def caveats(run: Run) -> list[str]:
    notes = list(run.protocol.get("caveats") or [])
    if run.protocol.get("synthetic") and not notes:
        notes.append("The corpus is synthetic: these scores show that the pipeline works, and are no real accuracy.")
    if _deals_anew(run):
        notes.append(
            f"Each seed deals the recordings out anew, so {client_title(run.clients[-1])} holds different speakers each"
            " time. A client's row is a mean over them, and no one site's."
        )
    if skipped := run.summary.get("skipped"):
        notes.append(f"{counted(len(skipped), 'file')} skipped; summary.json gives the reasons.")
    return notes


def _deals_anew(run: Run) -> bool:
    """A client stays the same only where it is one of the corpus's own sites or speakers."""
    named = run.protocol.get("own_test_sets") or any(
        word in str(run.protocol.get("partition")) for word in ("given", "sites", "per speaker")
    )
    return not named and len(run.clients) > 1 and run.client_scores["seed"].nunique() > 1


def gain_with_interval(gain: Gain) -> str:
    return f"{points(gain.gain)} ({interval(gain)})" if gain.has_interval else f"{points(gain.gain)} (no interval)"


def listed(names: Sequence[str], most: int = 10) -> str:
    shown = [*names[: most - 1], f"{len(names) - most + 1:,} more"] if len(names) > most else list(names)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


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
