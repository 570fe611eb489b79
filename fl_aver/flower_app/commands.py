"""`fl-aver flower-app`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer


def flower_app(
    out: Annotated[Path, typer.Argument(help="The folder to write.")],
    overrides: Annotated[list[str] | None, typer.Argument(help="Settings, as in experiment=best.")] = None,
    site: Annotated[
        list[str] | None, typer.Option(help="A real site, which a SuperNode serves; repeat it for each.")
    ] = None,
    config_dir: Annotated[Path | None, typer.Option("--config-dir", "-cd", help="Config groups of your own.")] = None,
) -> None:
    """Write a study as an app that `flwr run` runs."""
    from fl_aver.flower_app.project import write_app
    from fl_aver.overrides import load_study

    study = load_study(overrides or [], config_dir)
    if sites := list(dict.fromkeys(site or [])):
        from fl_aver.deploy.terms import for_sites

        study = for_sites(study, sites, overrides or [])
    write_app(out, study, sites)
    print(f"Wrote {out}. Next: flwr run {shlex.quote(str(out))} --stream")
    print(f"Its run folder will be {study.output_dir.expanduser().resolve()}")
