"""`fl-aver evaluate` and `fl-aver adapt`. Each imports what it needs when it runs."""

from pathlib import Path
from typing import Annotated

import typer

from fl_aver.errors import UserError
from fl_aver.inference.commands import Model
from fl_aver.startup import loading

Overrides = Annotated[list[str] | None, typer.Argument(help="The corpus, as in dataset=folder dataset.root=DIR.")]
Client = Annotated[str | None, typer.Option(help="Whose model to use, where each client has its own.")]
ConfigDir = Annotated[Path | None, typer.Option("--config-dir", "-cd", help="A folder with config groups of your own.")]


def evaluate(model: Model, overrides: Overrides = None, client: Client = None, config_dir: ConfigDir = None) -> None:
    """Score a saved model or an export on a corpus, and write a run folder with its report."""
    from fl_aver.overrides import load_study

    study = load_study(overrides or [], config_dir)

    with loading():
        from fl_aver import api
        from fl_aver.results.console import print_run

    print_run(run := api.evaluate(model, study, client))
    print(f"Report: {run.folder / api.REPORT}")


def adapt(
    model: Annotated[Path, typer.Argument(help="A run folder, or a model folder.")],
    out: Annotated[Path, typer.Argument(help="The model folder to write.")],
    overrides: Overrides = None,
    client: Client = None,
    classes: Annotated[
        str | None, typer.Option(help="The emotions that occur at this site, as in anger,neutral,sadness.")
    ] = None,
    config_dir: ConfigDir = None,
) -> None:
    """Fit a saved model to a site's labelled recordings, its unlabelled ones, or both."""
    from fl_aver.overrides import load_study

    if any("=" in first for first in out.parts[:1]):
        raise UserError(f"'{out}' stands where the new model's folder should. Write: fl-aver adapt MODEL OUT SETTINGS")
    study = load_study(overrides or [], config_dir)

    with loading():
        from fl_aver import api
        from fl_aver.corpus.names import escaped
        from fl_aver.inference.card import adaptation_lines

    names = classes.strip("[]").split(",") if classes else None
    print(*map(escaped, adaptation_lines(api.adapt(model, out, study, client, names))), sep="\n")
    print(f"Model: {out}")
