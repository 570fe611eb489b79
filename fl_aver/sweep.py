"""Sweeps, through Hydra's own sweepers and launchers."""

import math
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.types import IntervalSweep, Override
from omegaconf import DictConfig

from fl_aver.errors import UserError, describe_failure
from fl_aver.overrides import CONFIG_MODULE, compose_config, parse, quoted, to_study
from fl_aver.progress import console

_SEARCH = "hydra/sweeper=optuna"
# Optuna minimises by default. Its seed makes a search that is run again propose the same trials, which are cached.
_SEARCH_DEFAULTS = ("hydra.sweeper.direction=maximize", "hydra.sweeper.sampler.seed=0")


def sweep(overrides: Sequence[str]) -> None:
    """Runs every job, also after one has failed, and ends with a comparison of those that finished."""
    searching = _SEARCH in overrides
    given = {override.partition("=")[0] for override in overrides}
    defaults = [default for default in _SEARCH_DEFAULTS if searching and default.partition("=")[0] not in given]
    studies = [to_study(compose_config(probe)) for probe in _probes(parse(overrides))]
    if searching and not all(study.split.validation for study in studies):
        raise UserError("A search optimises a validation score, so split.validation must be above 0.")
    if len({study.output_dir for study in studies}) > 1:
        raise UserError("A sweep has one output_dir, with a numbered folder for each job. Give it one value.")
    folder = studies[0].output_dir.expanduser().resolve()
    if (folder / "summary.json").exists():
        raise UserError(f"{folder} holds a finished run. Give the sweep another output_dir.")
    folder.mkdir(parents=True, exist_ok=True)
    # Jobs may run in other processes or on other machines, so each leaves a file that says how it ended.
    with TemporaryDirectory(prefix=".jobs-", dir=folder) as scratch:
        _launch([*overrides, *defaults], folder, Path(scratch))
        endings = {int(path.name): path.read_text(encoding="utf-8") for path in Path(scratch).iterdir()}
    _compare(folder, sorted(number for number, failure in endings.items() if not failure))
    if failed := sorted(number for number, failure in endings.items() if failure):
        raise UserError(f"{len(failed)} of {len(endings)} jobs failed. Job {failed[0]}: {endings[failed[0]]}")


def _probes(overrides: Sequence[Override]) -> Iterator[list[str]]:
    """Enough jobs to show each swept value once, so that a bad one is refused before any work."""
    choices = [_choices(override) for override in overrides]
    for index in range(max(map(len, choices))):
        yield [values[min(index, len(values) - 1)] for values in choices]


def _choices(override: Override) -> list[str]:
    if not override.is_sweep_override():
        return [str(override.input_line)]
    sweep = override.value()
    values = [sweep.start, sweep.end] if isinstance(sweep, IntervalSweep) else override.sweep_string_iterator()
    return [f"{override.get_key_element()}={value}" for value in values]


def _launch(overrides: Sequence[str], folder: Path, endings: Path) -> None:
    @hydra.main(config_path=f"pkg://{CONFIG_MODULE}", config_name="config", version_base="1.3")
    def job(config: DictConfig) -> float:
        return _run_job(config, folder, endings)

    with _command_line(["--multirun", *overrides, f"hydra.sweep.dir={quoted(folder)}"]):
        job()


def _run_job(config: DictConfig, folder: Path, endings: Path) -> float:
    """Returns the validation score, which is what a search optimises."""
    from fl_aver.api import simulate

    this = HydraConfig.get().job
    name = f"Job {this.num} ({this.override_dirname})"
    console.print(name)
    config.output_dir = str(folder / str(this.num))
    score, failure = None, ""
    try:
        score = simulate(to_study(config)).validation_score
    except Exception as error:
        failure = describe_failure(error) or repr(error)
        console.print(f"{name} failed: {describe_failure(error) or traceback.format_exc()}")
    (endings / str(this.num)).write_text(failure, encoding="utf-8")
    return math.nan if score is None else score


def _compare(folder: Path, numbers: Sequence[int]) -> None:
    from fl_aver.report.page import write_report
    from fl_aver.results.console import print_comparison
    from fl_aver.results.folder import read_run

    if runs := [read_run(folder / str(number)) for number in numbers]:
        print_comparison(runs)
        console.print(f"Report: {write_report(runs, folder / 'report.html')}")


@contextmanager
def _command_line(arguments: Sequence[str]) -> Iterator[None]:
    """Hydra starts a sweep from `sys.argv` alone."""
    before, sys.argv = sys.argv, [sys.argv[0], *arguments]
    try:
        yield
    finally:
        sys.argv = before
