"""Writing, reading and finding run folders."""

import json
import math
import platform
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from safetensors import SafetensorError

from fl_aver.errors import UserError
from fl_aver.files import write_json, write_text
from fl_aver.results.embeddings import as_stored, no_embeddings, read_embeddings, write_embeddings
from fl_aver.results.gains import GAIN_COLUMNS, all_gains, site_gains
from fl_aver.results.jackknife import ASSUMED_LUCK
from fl_aver.results.run import Run
from fl_aver.results.scores import METRICS, client_scores, mean_scores, tally
from fl_aver.results.sweep_folder import SUMMARY, is_sweep, job_folders
from fl_aver.results.tables import COLUMNS, Tables, conform, encodable, read_csv, write_csv

__all__ = ["FORMAT", "Run", "Tables", "amend_summary", "find_runs", "read_run", "save_run", "scored_run", "write_run"]

FORMAT = 1
_EMBEDDINGS = "embeddings.safetensors"
_ALWAYS_WRITTEN = ("predictions", "rounds")
_PACKAGES = ("fl-aver", "torch", "flwr", "numpy", "av")


def write_run(folder: Path, config: dict[str, Any], facts: dict[str, Any], tables: Tables) -> Run:
    return save_run(scored_run(folder, config, facts, tables))


def scored_run(folder: Path, config: dict[str, Any], facts: dict[str, Any], tables: Tables) -> Run:
    """The run with its summary. Nothing is written yet."""
    summary = _json_data({"format": FORMAT, **facts})
    classes = summary["protocol"]["classes"]
    frames = {name: conform(name, getattr(tables, name), classes) for name in COLUMNS}
    embeddings = no_embeddings() if tables.embeddings is None else as_stored(tables.embeddings)
    run = Run(folder=folder, config=_json_data(config), summary=summary, embeddings=embeddings, **frames)
    rows = {f"{name}.csv": len(frame) for name, frame in frames.items() if len(frame) or name in _ALWAYS_WRITTEN}
    if len(embeddings):
        rows[_EMBEDDINGS] = len(embeddings)
    found = {
        "scores": mean_scores(run.client_scores),
        "gains": all_gains(run.decisions, len(classes), run.randomly_trained),
        "validation": mean_scores(client_scores(tally(run.validation, run.counts[:0], classes), len(classes))),
    }
    summary |= {name: _json_data(table.to_dict("records")) for name, table in found.items() if name not in facts}
    if summary["protocol"].get("own_test_sets"):
        summary.setdefault("site_gains", _json_data(site_gains(run.decisions, len(classes), run.randomly_trained)))
    summary |= {"assumed_luck": ASSUMED_LUCK, "versions": _versions(), "rows": rows}
    return run


def save_run(run: Run) -> Run:
    """summary.json comes last, so it marks a finished run."""
    for stale in (SUMMARY, _EMBEDDINGS, *(f"{name}.csv" for name in COLUMNS)):
        (run.folder / stale).unlink(missing_ok=True)
    write_text(run.folder / "config.yaml", yaml.safe_dump(run.config, sort_keys=False, allow_unicode=True))
    for path in (run.folder / name for name in run.summary["rows"]):
        (write_embeddings if path.name == _EMBEDDINGS else write_csv)(path, getattr(run, path.stem))
    write_json(run.folder / SUMMARY, run.summary)
    return run


def amend_summary(run: Run, **facts: Any) -> None:
    run.summary.update(_json_data(facts))
    write_json(run.folder / SUMMARY, run.summary)


def read_run(folder: Path | str) -> Run:
    """Reads a finished run.

    Args:
        folder: A study's `output_dir`, or the numbered folder of a sweep's job.

    Returns:
        The run, with its tables as DataFrames.
    """
    folder = Path(folder)
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Give the output_dir of a run.")
    if not (folder / SUMMARY).exists():
        raise UserError(f"{folder} has no {SUMMARY}, so it is no finished run. Run its command again to finish it.")
    with _reading(folder / SUMMARY) as path:
        summary = json.loads(path.read_text(encoding="utf-8"))
        if "comparisons" in summary:
            raise UserError(f"{folder} is a sweep, with {len(summary['runs'])} finished jobs. Give one job's folder.")
        if summary["format"] > FORMAT:
            raise UserError(f"{folder} has format {summary['format']}, and this fl-aver reads {FORMAT}. Upgrade it.")
        classes, rows = list(summary["protocol"]["classes"]), dict(summary["rows"])
        scored = ["arm", "branch", *METRICS]
        for name, keys in (("scores", scored), ("validation", scored), ("gains", GAIN_COLUMNS)):
            if any(set(keys) - set(row) for row in summary[name]):
                raise ValueError(f"an entry of '{name}' is incomplete")
    with _reading(folder / "config.yaml") as path:
        config = dict(yaml.safe_load(path.read_text(encoding="utf-8")))

    frames = {name: conform(name, None, classes) for name in COLUMNS} | {"embeddings": no_embeddings()}
    for name in frames:
        file = _EMBEDDINGS if name == "embeddings" else f"{name}.csv"
        if file in rows:
            with _reading(folder / file) as path:
                frames[name] = read_embeddings(path) if name == "embeddings" else _read_table(path, classes)
                if len(frames[name]) != rows[file]:
                    raise ValueError(f"it has {len(frames[name])} rows in place of {rows[file]}")
    return Run(folder=folder, config=config, summary=summary, **frames)


def find_runs(paths: Iterable[Path | str]) -> list[Run]:
    """Reads runs and sweeps.

    Args:
        paths: Folders of runs or of sweeps.

    Returns:
        The runs, and the finished jobs of each sweep in their order. A run that is named twice comes once.
    """
    folders: dict[Path, Path] = {}
    for path in map(Path, paths):
        jobs = [job for job in job_folders(path) if (job / SUMMARY).exists()]
        for folder in jobs if jobs and is_sweep(path) else [path]:
            folders.setdefault(folder.resolve(), folder)
    return [read_run(folder) for folder in folders.values()]


def _read_table(path: Path, classes: list[str]) -> pd.DataFrame:
    table = conform(path.stem, read_csv(path), classes)
    if table.filter(regex="^p_").isna().any(axis=None):
        raise ValueError("a probability is missing")
    if any(not table[column].isin(classes).all() for column in ("label", "predicted") if column in table):
        raise ValueError("a label is not one of the run's classes")
    return table


@contextmanager
def _reading(path: Path) -> Iterator[Path]:
    try:
        yield path
    except (OSError, ValueError, KeyError, TypeError, yaml.YAMLError, SafetensorError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).strip().partition("\n")[0]
        fix = f"Restore it, or delete {SUMMARY} and run the study again."
        raise UserError(f"{path} is damaged ({cause}). {fix}") from error


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def _json_data(value: Any) -> Any:
    """Plain data in which an unknown number is null, since JSON has no NaN."""
    if isinstance(value, dict):
        return {str(key): _json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_json_data(item) for item in value]
    if isinstance(value, np.generic):
        return _json_data(value.item())
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return encodable(str(value)) if isinstance(value, Path | str) else value
