"""For notebooks and programs: run a study, and read or compare finished ones."""

from importlib.util import find_spec

from fl_aver.errors import UserError
from fl_aver.overrides import load_study
from fl_aver.report.page import write_report
from fl_aver.results.folder import Run, find_runs, read_run
from fl_aver.study.config import Study
from fl_aver.study.run import run_study

__all__ = ["Run", "Study", "find_runs", "load_study", "read_run", "simulate", "write_report"]

REPORT = "report.html"


def simulate(study: Study) -> Run:
    """Runs the study, or goes on with it, and writes its run folder and report."""
    if study.tensorboard and not find_spec("tensorboard"):
        raise UserError("TensorBoard logging needs an extra: pip install '.[tensorboard]'.")
    run = run_study(study)
    write_report([run], run.folder / REPORT)
    if study.tensorboard:
        from fl_aver.report.tensorboard import write_events

        write_events(run)
    return run
