"""The `fl-aver` command. Each command imports what it needs when it runs, which keeps `--help` quick."""

import json
from pathlib import Path
from typing import Annotated

import typer
import typer.core

from fl_aver.deploy.commands import client, server
from fl_aver.errors import exit_on_failure
from fl_aver.flower_app.commands import flower_app
from fl_aver.inference.commands import export, predict
from fl_aver.live.commands import live
from fl_aver.model_commands import ConfigDir, adapt, evaluate
from fl_aver.startup import begin_command

# Typer would escape the brackets in its help for Rich, even with the markup off.
typer.core.HAS_RICH = False

app = typer.Typer(
    help="Federated audio-visual emotion recognition.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(server, name="server")
app.add_typer(client, name="client")

Overrides = Annotated[list[str] | None, typer.Argument(help="Settings, as in dataset=ravdess dataset.root=DIR.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fl-aver {version('fl-aver')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command(add_help_option=False, context_settings={"allow_extra_args": True, "ignore_unknown_options": True})
def simulate(context: typer.Context) -> None:
    """Run a study, or with -m a sweep."""
    from fl_aver.simulate import main

    main(context.args)


@app.command()
def inspect(
    overrides: Overrides = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config_dir: ConfigDir = None,
) -> None:
    """Check a corpus without training."""
    from fl_aver.overrides import load_study

    study = load_study(overrides or [], config_dir)

    from fl_aver.features.survey import survey
    from fl_aver.features.twins import load_distinct

    found = survey(load_distinct(study.dataset, study.cache_dir.expanduser()))
    if as_json:
        print(json.dumps({"corpus": study.dataset.title, "synthetic": study.dataset.synthetic, **found.as_json()}))
    else:
        found.show(study.dataset.title)


@app.command()
def download(
    name: Annotated[str, typer.Argument(help="The corpus, such as ravdess or emodb.")],
    folder: Annotated[Path, typer.Option("--to", help="The folder that gets a subfolder for it.")] = Path("data"),
) -> None:
    """Fetch an openly downloadable corpus."""
    from fl_aver.corpus.download import download

    download(name, folder)


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(help="Run folders or sweep folders.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: report.html in the one folder given, or else here.")
    ] = None,
) -> None:
    """Write one report over runs or sweeps."""
    from fl_aver.report.page import write_report
    from fl_aver.results.console import print_comparison, print_run
    from fl_aver.results.folder import find_runs

    found = find_runs(runs)
    if len(found) == 1:
        print_run(found[0])
    else:
        print_comparison(found)
    print(f"Report: {write_report(found, output or (runs[0] if len(runs) == 1 else Path()) / 'report.html')}")


@app.command()
def cache(
    overrides: Overrides = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove all features and trainings.")] = False,
) -> None:
    """Show the size of the cache, or clear it."""
    from fl_aver.overrides import load_study
    from fl_aver.study.housekeeping import GB, cache_sizes, clear_cache

    cache_dir = load_study(overrides or []).cache_dir.expanduser()
    if clear:
        clear_cache(cache_dir)
    print(cache_dir, *(f"{kind}: {size / GB:.2f} GB" for kind, size in cache_sizes(cache_dir).items()), sep="\n  ")


for command in (evaluate, adapt, predict, export, live, flower_app):
    app.command()(command)


def main() -> None:
    begin_command()
    with exit_on_failure():
        app()
