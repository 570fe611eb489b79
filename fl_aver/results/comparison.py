"""Several runs side by side: the settings in which they differ, and what came of each."""

import math
import os
from collections.abc import Iterator, Sequence
from functools import cache
from importlib import resources
from pathlib import Path
from typing import Any

import pandas as pd

from fl_aver.results.run import Gain, Run
from fl_aver.results.wording import counted, setting

_PLACES = {"output_dir", "cache_dir"}
_NO_GAIN = Gain(math.nan, math.nan, math.nan, 0)


@cache
def _option(group: str, target: str) -> str:
    """The word that users type for a class, such as `fedavg`, where just one shipped config names that class."""
    shipped = (
        path
        for folder in resources.files("fl_aver.conf").iterdir()
        if folder.name == group
        for path in folder.iterdir()
    )
    names = [path.name for path in shipped if target in path.read_text(encoding="utf-8").split()]
    return names[0].removesuffix(".yaml") if len(names) == 1 else target.rpartition(".")[2]


def _leaves(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif key == "_target_":
            yield prefix.rstrip("."), _option(prefix.rstrip("."), str(value))
        elif prefix + key not in _PLACES:
            yield prefix + key, "none" if value is None else value


def _kinds(*columns: list[Any]) -> int:
    return len(set(map(repr, zip(*columns, strict=True))))


def varied_settings(runs: Sequence[Run]) -> dict[str, list[Any]]:
    """Each setting that differs, with its value in each run, less those that only follow from a group's choice."""
    configs = [dict(_leaves(run.config)) for run in runs]
    keys = dict.fromkeys(key for config in configs for key in config)
    columns = {key: [config.get(key) for config in configs] for key in keys}
    varied = {key: values for key, values in columns.items() if _kinds(values) > 1}

    def follows(key: str) -> bool:
        group = key.partition(".")[0]
        return group != key and group in varied and _kinds(varied[group], varied[key]) == _kinds(varied[group])

    return {key: values for key, values in varied.items() if not follows(key)}


def run_names(runs: Sequence[Run]) -> list[str]:
    """The part of each run's path that tells it from the others."""
    folders = [run.folder.resolve() for run in runs]
    shared = Path(os.path.commonpath([folder.parent for folder in folders]))
    return [folder.relative_to(shared).as_posix() for folder in folders]


def seconds(run: Run) -> float:
    timings = run.summary.get("timings") or {}
    return timings.get("total", sum(timings.values()) if timings else math.nan)


def compare(runs: Sequence[Run]) -> pd.DataFrame:
    """A row per run: the varied settings, validation UAR, the main arm's fused test scores, gain and time."""
    rows = []
    for run in runs:
        gain = run.gain() or _NO_GAIN
        attacks = [row["auc"] for row in run.summary.get("membership") or [] if row["arm"] == run.main_arm]
        rows.append(
            {
                "validation": run.validation_score,
                "uar": run.score(run.main_arm),
                "accuracy": run.score(run.main_arm, metric="accuracy"),
                "alone": run.score("local"),
                "gain": gain.gain,
                "low": gain.low,
                "high": gain.high,
                "seconds": seconds(run),
                "training_seconds": run.rounds["seconds"].sum(min_count=1),
                "epsilon": (run.summary.get("privacy") or {}).get("epsilon"),
                "membership_auc": max((auc for auc in attacks if auc is not None), default=None),
            }
        )
    settings = {key: list(map(setting, values)) for key, values in varied_settings(runs).items()}
    return pd.concat([pd.DataFrame({"run": run_names(runs), **settings}), pd.DataFrame(rows, dtype=float)], axis=1)


def choice(runs: Sequence[Run]) -> tuple[int | None, str]:
    """The run that validation data picks, if it can, and a sentence that says so."""
    if _kinds([(run.summary.get("privacy") or {}).get("epsilon") for run in runs]) > 1:
        return None, "These runs differ in their privacy budget: what protection is worth is for you to weigh."
    tasks = [
        (run.protocol.get("corpus"), run.classes, run.config.get("split"), run.config.get("seeds")) for run in runs
    ]
    if _kinds(tasks) > 1:
        return None, "These runs differ in corpus, classes, split or seeds, so their scores pick no setting."
    scores = [run.validation_score for run in runs]
    if None in scores:
        return None, "Without validation data no run is picked: the highest test score would be an optimistic choice."
    validated = {
        frozenset(zip(*(run.validation[key] for key in ("seed", "fold", "utterance", "label")), strict=True))
        for run in runs
    }
    if len(validated) > 1:
        return None, "These runs were validated on different utterances or labels, so their scores pick no setting."
    best = max(range(len(runs)), key=lambda index: scores[index] or 0)
    chosen = ", ".join(f"{key}={setting(values[best])}" for key, values in varied_settings(runs).items())
    ties = scores.count(scores[best]) - 1
    sentence = f"Validation data picks run {run_names(runs)[best]}{f' ({chosen})' if chosen else ''}"
    return best, f"{sentence}, in a tie with {counted(ties, 'other run')}." if ties else f"{sentence}."
