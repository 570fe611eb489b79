"""Several runs side by side: the settings in which they differ, and what came of each."""

import math
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fl_aver.results.differences import Comparison, Scored
from fl_aver.results.run import Gain, Run
from fl_aver.results.setup import conditions, option
from fl_aver.results.wording import caveats, counted, listed, setting

_PLACES = {"output_dir", "cache_dir"}
_NO_GAIN = Gain(math.nan, math.nan, math.nan, 0)


def _leaves(config: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in config.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        elif key == "_target_":
            yield prefix.rstrip("."), option(prefix.rstrip("."), str(value))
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
    if len({folder.drive for folder in folders}) > 1:
        return [folder.as_posix() for folder in folders]
    shared = Path(os.path.commonpath([folder.parent for folder in folders]))
    return [folder.relative_to(shared).as_posix() for folder in folders]


def short_keys(keys: Collection[str]) -> list[str]:
    """`upload` for `federation.upload`, unless two would then be alike."""
    short = [key.rpartition(".")[2] for key in keys]
    return short if len(set(short)) == len(keys) else list(keys)


def run_settings(runs: Sequence[Run], short: bool = False) -> list[str]:
    """What each run has of the varied settings, as in `strategy=fedprox`."""
    settings = varied_settings(runs)
    varied = list(zip(short_keys(settings) if short else settings, settings.values(), strict=True))
    return [
        ", ".join(f"{key}={setting(values[index])}" for key, values in varied if values[index] is not None)
        for index in range(len(runs))
    ]


def validated_alike(runs: Sequence[Run]) -> bool:
    keys = ("seed", "fold", "utterance", "label")
    return len({frozenset(zip(*(run.validation[key] for key in keys), strict=True)) for run in runs}) == 1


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
                "epsilon": run.epsilon,
                "membership_auc": max((auc for auc in attacks if auc is not None), default=None),
            }
        )
    settings = {key: list(map(setting, values)) for key, values in varied_settings(runs).items()}
    return pd.concat([pd.DataFrame({"run": run_names(runs), **settings}), pd.DataFrame(rows, dtype=float)], axis=1)


def outcome(runs: Sequence[Run], found: Sequence[Comparison]) -> list[str]:
    """What the paired differences on test data say."""
    names, settings = run_names(runs), run_settings(runs)
    titles = [f"{name} ({chosen})" if chosen else name for name, chosen in zip(names, settings, strict=True)]
    sentences = []
    for baseline in dict.fromkeys(one.baseline for one in found):
        kinds: dict[str, list[str]] = {}
        for one in (one for one in found if one.baseline == baseline):
            kinds.setdefault(_kind(one.gain), []).append(titles[one.run] if one.gain.direction else names[one.run])
        parts = [f"{_runs(own)} {'is' if len(own) == 1 else 'are'} {kind}" for kind, own in kinds.items()]
        sentences.append(f"Against run {titles[baseline]}, {'; '.join(parts)}.")
    paired = {position for one in found for position in (one.run, one.baseline)}
    if len(runs) > 1 and (apart := [name for position, name in enumerate(names) if position not in paired]):
        sentences.append(
            f"There is no paired difference for {_runs(apart)}: that needs predictions on another run's test"
            " utterances, with the same classes and seeds."
        )
    return sentences


def all_caveats(runs: Sequence[Run]) -> list[str]:
    """One that only some runs have says which."""
    holders: dict[str, list[str]] = {}
    for name, run in zip(run_names(runs), runs, strict=True):
        for caveat in dict.fromkeys(caveats(run)):
            holders.setdefault(caveat, []).append(name)
    return [caveat if len(own) == len(runs) else f"In {_runs(own)}: {caveat}" for caveat, own in holders.items()]


def _kind(gain: Gain) -> str:
    if gain.direction:
        return "clearly better" if gain.direction > 0 else "clearly worse"
    if not gain.has_interval:
        return "tested on too little data to tell"
    return "the same in every decision" if gain.low == gain.high else "within noise"


def _runs(names: Sequence[str]) -> str:
    return f"run{'s' * (len(names) > 1)} {listed(names)}"


def choice(runs: Sequence[Run]) -> tuple[int | None, str]:
    """The run that validation data picks, if it can, and what there is to say of that."""
    if objection := _why_no_pick(runs):
        return None, objection
    scores, names = [run.validation_score for run in runs], run_names(runs)
    best = max(range(len(runs)), key=lambda index: scores[index] or 0)
    chosen, ties = run_settings(runs)[best], scores.count(scores[best]) - 1
    sentence = f"Validation data picks run {names[best]}{f' ({chosen})' if chosen else ''}"
    sentence += f", in a tie with {counted(ties, 'other run')}." if ties else "."
    scored = [Scored.of(run, "validation") for run in runs]
    # The best of many leads by luck, and it could have been any pair.
    pairs = math.comb(len(runs), 2)
    close = [
        names[index]
        for index, other in enumerate(scored)
        if index != best and scored[best].minus(other, pairs).direction <= 0
    ]
    if close:
        return best, f"{sentence} Its lead over {_runs(close)} is within noise."
    return best, f"{sentence} It clearly leads every other run there."


def _protection(run: Run) -> list[Any]:
    """What sets the size of the noise."""
    return [run.summary["privacy"].get(key) for key in ("epsilon", "delta", "unit", "trust")] if run.epsilon else []


def _why_no_pick(runs: Sequence[Run]) -> str | None:
    if len(runs) < 2:
        return "Only one run has finished, so there is nothing to pick from."
    if _kinds(list(map(_protection, runs))) > 1:
        return "These runs differ in their privacy guarantee: what protection is worth is for you to weigh."
    if all(run.arms == ["model"] for run in runs):
        return "Saved models are scored without validation data, so none is picked."
    tasks = [
        (run.protocol.get("corpus"), run.classes, run.config.get("split"), run.config.get("seeds")) for run in runs
    ]
    if _kinds(tasks) > 1:
        return "These runs differ in corpus, classes, split or seeds, so their scores pick no setting."
    if _kinds(list(map(conditions, runs))) > 1:
        return "These runs differ in their conditions, which nobody chooses, so none is picked."
    if any(run.validation_score is None for run in runs):
        return (
            "Without validation data no run is picked: the highest test score would be an optimistic choice."
            " Add split.validation=0.15 to pick one."
        )
    if not validated_alike(runs):
        return "These runs were validated on different utterances or labels, so their scores pick no setting."
    return None
