"""A sweep's folder: a numbered run folder for each job, and a summary of how they compare and which of them failed."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_aver.files import write_json

if TYPE_CHECKING:
    from fl_aver.results.run import Run

SUMMARY = "summary.json"
PLAN = "sweep.json"
_FORMAT = 1


@dataclass(frozen=True)
class FailedJob:
    run: str
    overrides: str
    reason: str

    @property
    def sentence(self) -> str:
        return f"Job {self.run}{f' ({self.overrides})' if self.overrides else ''} failed: {self.reason}"


def write_summary(folder: Path, runs: Sequence[Run], failed: Iterable[FailedJob]) -> None:
    from fl_aver.results.differences import comparisons  # Loads pandas, which checking a sweep can do without.

    names = [run.folder.name for run in runs]
    compared = [
        {"run": names[one.run], "baseline": names[one.baseline], "gain": one.gain.gain}
        | {end: getattr(one.gain, end) if one.gain.has_interval else None for end in ("low", "high")}
        for one in comparisons(runs)
    ]
    summary = {"format": _FORMAT, "runs": names, "failed": list(map(asdict, failed)), "comparisons": compared}
    write_json(folder / SUMMARY, summary)


def is_sweep(folder: Path) -> bool:
    return not (folder / SUMMARY).exists() or "comparisons" in _summary(folder)


def holds_results(folder: Path) -> bool:
    """A sweep whose every job failed has a summary, and nothing to lose."""
    return (folder / "report.html").exists() or ((folder / SUMMARY).exists() and _summary(folder).get("runs") != [])


def job_folders(folder: Path) -> list[Path]:
    return sorted((job for job in folder.glob("*/") if job.name.isdecimal()), key=lambda job: int(job.name))


def failed_jobs(runs: Sequence[Run]) -> list[FailedJob]:
    """Those of the sweeps that these runs belong to. A sweep that was stopped has left no reasons."""
    found = []
    sweeps = dict.fromkeys(run.folder.resolve().parent for run in runs)
    for folder in (folder for folder in sweeps if (folder / PLAN).exists()):
        if (stated := _summary(folder).get("failed")) is None:
            jobs = {job.name: ("", "It did not finish.") for job in job_folders(folder) if not (job / SUMMARY).exists()}
        else:
            jobs = {job["run"]: (job["overrides"], job["reason"]) for job in stated}
        where = f"{folder.name}/" if len(sweeps) > 1 else ""
        found += [FailedJob(where + name, *jobs[name]) for name in sorted(jobs, key=int)]
    return found


def _summary(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / SUMMARY).read_bytes()))
    return {}
