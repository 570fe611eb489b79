"""From Hydra overrides to a checked `Study`. A mistake is named here, before any work and before PyTorch loads."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Override
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from fl_aver.corpus.utterance import MODALITIES, grouped
from fl_aver.errors import UserError, suggestion
from fl_aver.overrides.grammar import GROUPS, as_meant, parse, quoted
from fl_aver.progress import console
from fl_aver.shipped import CONFIG_FOLDER
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import default_cache_dir

_SWEEP_PLUGINS = ("hydra/launcher/joblib", "hydra/sweeper/optuna")

OmegaConf.register_new_resolver("default_cache_dir", lambda: str(default_cache_dir()), replace=True)
OmegaConf.register_new_resolver("unset", lambda key, *, _root_: OmegaConf.select(_root_, key) is None, replace=True)


def load_study(overrides: Sequence[str], config_dir: Path | str | None = None) -> Study:
    """Composes and checks a study's settings. It trains nothing, and leaves the caller's own Hydra as it was.

    Args:
        overrides: As on the command line, such as `["experiment=best", "federation.clients=5"]`.
        config_dir: A folder with config groups of your own.

    Returns:
        The study, for `simulate`.
    """
    return to_study(compose_config(completed(overrides, config_dir)))


def completed(overrides: Sequence[str], config_dir: Path | str | None = None, sweeping: bool = False) -> list[str]:
    """In Hydra's grammar, and with a new output folder by default."""
    given = [as_meant(override, sweeping) for override in overrides]
    if config_dir:
        given.append(_search_path(Path(config_dir).expanduser().resolve()))
    if any(override.key_or_group == "output_dir" for override in parse(given)):
        return given
    return [*given, f"output_dir=outputs/{datetime.now():%Y-%m-%d/%H-%M-%S.%f}"[:-3]]


def _search_path(folder: Path) -> str:
    """Hydra only warns of a missing folder, and takes the first config of a name, which is the shipped one."""
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Give the one that holds your groups, such as audio/mine.yaml.")
    for own in sorted(folder.glob("*/*.yaml")):
        shipped = CONFIG_FOLDER / own.parent.name / own.name
        if shipped.is_file() and shipped.read_bytes() != own.read_bytes():
            console.print(f"{own} is ignored, since a shipped config has that name. Rename it to use it.")
    return f"hydra.searchpath=[{quoted(f'file://{folder}')}]"


def swept_values(override: Override) -> list[str]:
    with _own_hydra():
        # It lists a group's configs for `glob(*)`.
        override.config_loader = GlobalHydra.instance().config_loader()
        return list(override.sweep_string_iterator())


def sweeper_config(overrides: Sequence[str]) -> DictConfig:
    """That of `hydra.sweeper`, which an experiment may choose and set up too."""
    fixed = [str(override.input_line) for override in parse(overrides) if not override.is_sweep_override()]
    chosen = [line for line in fixed if line.startswith(("experiment=", "hydra.searchpath=", "hydra/sweeper"))]
    return compose_config(chosen, with_hydra=True).hydra.sweeper


def shipped_sweep(overrides: Sequence[str]) -> list[str]:
    """The values that the chosen experiment sweeps over, less the settings that `overrides` fix."""
    given = {override.key_or_group for override in parse(overrides)}
    swept = sweeper_config(overrides).get("params") if "experiment" in given else None
    return [f"{key}={values}" for key, values in (swept or {}).items() if key.lstrip("+") not in given]


def compose_config(overrides: Sequence[str], with_hydra: bool = False) -> DictConfig:
    if swept := [override.input_line for override in parse(overrides) if override.is_sweep_override()]:
        raise UserError(f"{swept[0]} gives several values. Add -m to sweep over them, or write a list as [A,B].")
    with _own_hydra():
        try:
            return compose("config", list(overrides), return_hydra_config=with_hydra)
        except MissingConfigException as error:
            group, _, choice = str(error.missing_cfg_file).rpartition("/")
            if error.missing_cfg_file in _SWEEP_PLUGINS:
                raise UserError(f"{group}={choice} needs an extra: pip install '.[sweep]'.") from error
            raise UserError(
                f"There is no {group} called '{choice}'. {suggestion(choice, error.options or ())}"
            ) from error
        except HydraException as error:
            raise UserError(_unknown_key(overrides, str(error)) or " ".join(str(error).splitlines()[:2])) from error
        except (yaml.YAMLError, UnicodeError) as error:
            raise UserError(f"A config file is not valid YAML in UTF-8: {' '.join(str(error).split())}") from error
        except ValueError as error:
            raise UserError(f"{str(error).splitlines()[0]}. Choose by name, as in audio=cnn.") from error


def multirun(overrides: Sequence[str], job: Callable[[DictConfig], float]) -> None:
    """Hydra's own sweeper and launcher, without `hydra.main`, whose argument parser fails on Python 3.14."""
    with _own_hydra():
        hydra = GlobalHydra.instance().hydra
        assert hydra
        try:
            hydra.multirun("config", job, list(overrides))
        except HydraException as error:
            raise UserError(" ".join(str(error).splitlines()[:2])) from error


@contextmanager
def _own_hydra() -> Iterator[None]:
    """A process has one Hydra, and a program that calls us may be using it."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_dir(str(CONFIG_FOLDER), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = callers


def _unknown_key(overrides: Sequence[str], message: str) -> str | None:
    if not (match := re.match(r"Could not override '([^']+)'", message)):
        return None
    others = [override for override in overrides if override.partition("=")[0] != match[1]]
    if len(others) == len(overrides):
        return None
    keys = ["experiment", *_keys(OmegaConf.to_container(compose("config", [o for o in others if _is_choice(o)])))]
    by_group = grouped(keys, lambda key: key.rpartition(".")[0])
    siblings = [key for key in by_group.get(match[1].rpartition(".")[0], by_group[""]) if not key.endswith("_target_")]
    return f"There is no setting '{match[1]}' in this config. {suggestion(match[1], keys, siblings)}"


def _is_choice(override: str) -> bool:
    return re.split("[=@]", override)[0] in ("hydra.searchpath", *GROUPS)


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, Mapping) else ():
        yield f"{prefix}{key}"
        yield from _keys(value, f"{prefix}{key}.")


def resolved(config: DictConfig) -> dict[str, Any]:
    try:
        return OmegaConf.to_container(config, resolve=True, throw_on_missing=True)  # type: ignore[return-value]
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from error


def to_study(config: DictConfig) -> Study:
    fields = resolved(config)
    if "experiment" in fields:
        raise UserError("An experiment's file must begin with the line `# @package _global_`. Add it.")
    for modality in MODALITIES:
        if isinstance(branch := fields.get(modality), dict):
            if "_target_" not in branch:
                raise UserError(f"The {modality} config names no class. Add a line `_target_: PACKAGE.MODULE.CLASS`.")
            # An experiment's settings for a branch stay behind when `none` replaces it.
            fields[modality] = branch if branch["_target_"] else None
    try:
        return Study(**fields)
    except ValidationError as error:
        raise UserError(explained(error)) from error


def explained(error: ValidationError) -> str:
    first = error.errors()[0]
    key, given = ".".join(part for part in first["loc"] if isinstance(part, str)), first["input"]
    if first["type"] == "literal_error":
        choices = re.findall("'(.+?)'", first["ctx"]["expected"])
        return f"{key} cannot be '{given}'. {suggestion(str(given), choices)}"
    if first["type"] == "unexpected_keyword_argument":
        return f"There is no setting '{key}' in this config. `fl-aver simulate --cfg job` lists them."
    if first["type"] == "tuple_type":
        return f"{key} takes a list. Write {key}=[{given}]."
    if first["type"] == "path_type":
        return f"{key} cannot be {given!r}: it must be a path."
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return f"{key} cannot be {given!r}: {reason}."
