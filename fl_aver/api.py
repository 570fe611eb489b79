"""For notebooks and programs: run a study, read or compare finished ones, and write a strategy."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from fl_aver.errors import UserError
from fl_aver.federation.strategies.sides import ClientRound, ServerRound
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.federation.updates import Update, weighted_mean
from fl_aver.overrides import load_study
from fl_aver.report.page import write_report
from fl_aver.results.folder import Run, find_runs, read_run
from fl_aver.settings import settings
from fl_aver.study.config import Study
from fl_aver.study.noise_cost import add_noise_cost
from fl_aver.study.run import run_study
from fl_aver.transfer.adaptation import adapt_model
from fl_aver.transfer.evaluation import evaluate_model
from fl_aver.transfer.reading import SavedModel

__all__ = [
    "ClientRound",
    "Run",
    "ServerRound",
    "Strategy",
    "Study",
    "Update",
    "UserError",
    "adapt",
    "evaluate",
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
    try:
        add_noise_cost(study, run)
    finally:
        # Also for a user who interrupts that second run.
        write_report([run], run.folder / REPORT)
    if study.tensorboard:
        from fl_aver.report.tensorboard import write_events

        write_events(run)
    return run


def evaluate(model: Path | str, study: Study, client: str | None = None) -> Run:
    """Scores a saved model on a corpus, over the labels that both have, and writes a run folder and report.

    Args:
        model: A run folder, a model folder or an export.
        study: From `load_study`. Its corpus, named test utterances, `output_dir` and cache are used.
        client: Whose model to use. By default each site gets its own if there is one, or else the general one.

    Returns:
        The run, whose one arm is `model`.
    """
    run = evaluate_model(SavedModel.open(model), study, client)
    write_report([run], run.folder / REPORT)
    return run


def adapt(
    model: Path | str, out: Path | str, study: Study, client: str | None = None, classes: Sequence[str] | None = None
) -> dict[str, Any]:
    """Fits a saved model to a site's labelled takes, its unlabelled ones, or both.

    Args:
        model: A run folder or a model folder.
        out: The new model folder.
        study: From `load_study`. Its corpus and cache are used. Utterances that are named as test are left out.
        client: Whose model to start from.
        classes: The emotions that occur at the site. By default its labels, or without any the model's classes.

    Returns:
        The counts of `labelled` and `unlabelled` takes, the `classes`, and under `held_out` the UAR `before` and
        `after` on speakers who were held out, or None where fewer than two speakers have labels.
    """
    return adapt_model(SavedModel.open(model), Path(out).expanduser(), study, client, classes)
