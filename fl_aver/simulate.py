"""`python -m fl_aver.simulate [-m] OVERRIDES` runs a study, or a sweep of studies."""

import argparse
import shlex
import shutil
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fl_aver.errors import exit_on_failure
from fl_aver.startup import begin_command, loading

_FIRST_RUN = "experiment=demo"
# They say where a study's files go, and choose no study.
_PLACES = ("output_dir=", "cache_dir=")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("fl-aver simulate", description="Compares federated training with training alone.")
    parser.add_argument("overrides", nargs="*", help="settings, as in dataset=ravdess federation.clients=6")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over values, as in federation.clients=2,3")
    parser.add_argument("-c", "--cfg", choices=["job"], help="print every setting, and run nothing")
    parser.add_argument("--resolve", action="store_true", help="with --cfg: fill in the references")
    parser.add_argument("-cd", "--config-dir", type=Path, help="a folder with config groups of your own")
    options = parser.parse_intermixed_args(arguments)
    begin_command()
    with exit_on_failure():
        with loading():
            work = _prepared(options)
        work()


def _prepared(options: argparse.Namespace) -> Callable[[], None]:
    """Imports only what is asked for, and checks a study's settings before PyTorch loads."""
    from omegaconf import OmegaConf

    from fl_aver.overrides import completed, compose_config, resolved, shipped_sweep, to_study

    given = options.overrides
    if not options.cfg and all(override.startswith(_PLACES) for override in given):
        print(f"No settings were given, so this is {_FIRST_RUN}, a small study on synthetic data.", file=sys.stderr)
        given = [_FIRST_RUN, *given]
    overrides = completed(given, options.config_dir, sweeping=options.multirun)
    if options.cfg:
        config = compose_config(overrides)
        return partial(print, OmegaConf.to_yaml(resolved(config) if options.resolve else config), end="")
    if (swept := shipped_sweep(overrides)) or options.multirun:
        from fl_aver.sweep import sweep

        return partial(sweep, [*swept, *overrides])
    study = to_study(compose_config(overrides))

    from fl_aver.api import REPORT, simulate
    from fl_aver.results.console import print_run

    def run_and_show() -> None:
        run = simulate(study)
        print_run(run)
        print(f"Report: {run.folder / REPORT}", flush=True)
        if study.dataset.synthetic:
            _suggest_next_command()

    return run_and_show


def _suggest_next_command() -> None:
    # scripts/run does not put its environment on the PATH.
    command = "fl-aver simulate" if shutil.which("fl-aver") else f"{shlex.quote(sys.executable)} -m fl_aver.simulate"
    print(
        "\nNext, file your own clips as recordings/SPEAKER/EMOTION/FILE, and try the model that we recommend:",
        f"  {command} experiment=best dataset=folder dataset.root=recordings",
        sep="\n",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
