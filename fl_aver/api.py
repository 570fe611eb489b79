"""For notebooks and programs: run a study, read or compare finished ones, and write a strategy."""

from importlib.util import find_spec

from fl_aver.errors import UserError
from fl_aver.federation.strategies.sides import ClientRound, ServerRound
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.federation.updates import Update, weighted_mean
from fl_aver.overrides import load_study
from fl_aver.report.page import write_report
from fl_aver.results.folder import Run, find_runs, read_run
from fl_aver.settings import settings
from fl_aver.study.config import Study
from fl_aver.study.run import run_study

__all__ = [
    "ClientRound",
    "Run",
    "ServerRound",
    "Strategy",
    "Study",
    "Update",
    "UserError",
    "find_runs",
    "load_study",
    "read_run",
    "settings",
    "simulate",
    "weighted_mean",
    "write_report",
]

REPORT = "report.html"


def simulate(study: Study) -> Run:
    """Runs the study, or goes on with it, and writes its run folder and report.

    Args:
        study: From `load_study`. `dataclasses.replace` can vary it.

    Returns:
        The finished run, whose files are in `study.output_dir`.

    Raises:
        UserError: For a mistake in the settings or the corpus, with its cause and fix.
    """
    if study.tensorboard and not find_spec("tensorboard"):
        raise UserError("TensorBoard logging needs an extra: pip install '.[tensorboard]'.")
    run = run_study(study)
    write_report([run], run.folder / REPORT)
    if study.tensorboard:
        from fl_aver.report.tensorboard import write_events

        write_events(run)
    return run
