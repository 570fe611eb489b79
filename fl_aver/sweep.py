"""Sweeps, through Hydra's own sweepers and launchers."""

import json
import re
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import IntervalSweep, Override
from omegaconf import DictConfig, OmegaConf

from fl_aver.errors import UserError, describe_failure
from fl_aver.files import write_text
from fl_aver.overrides import compose_config, multirun, sweeper_config, swept_values, to_study
from fl_aver.overrides.grammar import parse, quoted
from fl_aver.progress import console
from fl_aver.results.sweep_folder import PLAN, SUMMARY, FailedJob, holds_results, write_summary
from fl_aver.study.config import Study

_SEARCH = "hydra/sweeper=optuna"
_TRIES = 4


def sweep(overrides: Sequence[str]) -> None:
    """Runs every job, also after one has failed, and ends with a comparison of those that finished."""
    sweeper = sweeper_config(overrides)
    searching = "optuna" in sweeper["_target_"]
    defaults = _search_defaults(sweeper) if searching else []
    studies = _probe(parse(overrides), searching)
    if searching and not all(study.split.validation for study in studies):
        raise UserError("A search optimises a validation score, so split.validation must be above 0.")
    if searching and len({(s.dataset, s.split, s.seeds, s.conditions.label_noise) for s in studies}) > 1:
        raise UserError("A search needs one validation set, so it cannot vary the dataset, split, seeds or labels.")
    if len({study.output_dir for study in studies}) > 1:
        raise UserError("A sweep has one output_dir, with a numbered folder for each job. Give it one value.")
    folder = studies[0].output_dir.expanduser().resolve()
    _claim(folder, overrides)
    # Jobs may run in other processes or on other machines, so each leaves a file that says how it ended.
    with TemporaryDirectory(prefix=".jobs-", dir=folder) as scratch:
        _launch([*defaults, *overrides], folder, Path(scratch))
        jobs = sorted(Path(scratch).iterdir(), key=lambda path: int(path.name))
        endings = {job.name: json.loads(job.read_bytes()) for job in jobs}
    failed = [FailedJob(name, *failure) for name, failure in endings.items() if failure]
    _compare(folder, [name for name, failure in endings.items() if not failure], failed)
    if failed:
        raise UserError(f"{len(failed)} of {len(endings)} jobs failed. Job {failed[0].run}: {failed[0].reason}")


def _search_defaults(sweeper: DictConfig) -> list[str]:
    """Optuna minimises by default. A seed makes a search that is run again propose the same, cached, trials."""
    unseeded = "seed" in sweeper.sampler and sweeper.sampler.seed is None
    return ["hydra.sweeper.direction=maximize", *(["hydra.sweeper.sampler.seed=0"] if unseeded else [])]


def _claim(folder: Path, overrides: Sequence[str]) -> None:
    """The comparison in a folder is replaced only by the same sweep, which may run elsewhere or for more trials."""
    plan = json.dumps([o for o in overrides if not o.startswith(("output_dir=", "cache_", "hydra.", "hydra/launcher"))])
    same = (folder / PLAN).exists() and (folder / PLAN).read_text(encoding="utf-8") == plan
    if not same and holds_results(folder):
        raise UserError(f"{folder} holds the results of other work. Give this sweep another output_dir.")
    write_text(folder / PLAN, plan)
    (folder / SUMMARY).unlink(missing_ok=True)


def _probe(overrides: Sequence[Override], searching: bool) -> list[Study]:
    """Checks enough jobs to show each swept value once, so that a bad one is refused before any work."""
    choices = [_choices(override, searching) for override in overrides]
    studies, first = [], None
    for index in range(max(map(len, choices))):
        job = [values[min(index, len(values) - 1)] for values in choices]
        try:
            config = compose_config(job)
            # All jobs see one ${now:...}, as they will in Hydra's sweep.
            OmegaConf.copy_cache(first := first or config, config)
            studies.append(to_study(config))
        except UserError:
            # Each value may be sound, as audio=none and video=none are. Then only this one job will fail.
            if not all(_fits_somewhere(choices, place, value) for place, value in enumerate(job)):
                raise
    return studies or [to_study(compose_config(job))]


def _fits_somewhere(choices: Sequence[list[str]], place: int, value: str) -> bool:
    for job in islice(product(*choices[:place], [value], *choices[place + 1 :]), _TRIES):
        with suppress(UserError):
            to_study(compose_config(job))
            return True
    return False


def _choices(override: Override, searching: bool) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    sweep = override.value()
    if isinstance(sweep, IntervalSweep) and not searching:
        raise UserError(f"{override.input_line} needs a search. Add {_SEARCH}, or list the values.")
    values = [sweep.start, sweep.end] if isinstance(sweep, IntervalSweep) else swept_values(override)
    if not values:
        raise UserError(f"{override.input_line} gives no values. A range ends before its second number.")
    return [f"{override.get_key_element()}={value}" for value in values]


def _launch(overrides: Sequence[str], folder: Path, endings: Path) -> None:
    job = partial(_run_job, folder=folder, endings=endings)
    multirun([*overrides, f"hydra.sweep.dir={quoted(_literal(folder))}"], job)


def _run_job(config: DictConfig, folder: Path, endings: Path) -> float:
    """Returns the validation score, which is what a search optimises."""
    from fl_aver.api import simulate

    this = HydraConfig.get().job
    name = f"Job {this.num} ({this.override_dirname})"
    console.print(name)
    config.output_dir = _literal(folder / str(this.num))
    score, failure = None, None
    try:
        score = simulate(to_study(config)).validation_score
    except Exception as error:
        failure = this.override_dirname, describe_failure(error) or repr(error)
        console.print(f"{name} failed: {describe_failure(error) or traceback.format_exc()}")
    (endings / str(this.num)).write_text(json.dumps(failure), encoding="utf-8")
    # Optuna would end the search at a NaN.
    return score or 0.0


def _literal(path: Path) -> str:
    """As a config value in which nothing is an interpolation."""
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", str(path))


def _compare(folder: Path, finished: Sequence[str], failed: Sequence[FailedJob]) -> None:
    from fl_aver.report.page import write_report
    from fl_aver.results.console import print_comparison
    from fl_aver.results.folder import read_run

    runs = [read_run(folder / name) for name in finished]
    write_summary(folder, runs, failed)
    if runs:
        print_comparison(runs)
        console.print(f"Report: {write_report(runs, folder / 'report.html')}")
