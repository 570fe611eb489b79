"""From Hydra overrides to a checked `Study`. A mistake is named here, before any work and before PyTorch loads."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from importlib import resources
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from fl_aver.corpus.utterance import MODALITIES
from fl_aver.errors import UserError, suggestion
from fl_aver.progress import console
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import default_cache_dir

CONFIG_MODULE = "fl_aver.conf"
_GROUPS = ("experiment", "dataset", "split", "partition", *MODALITIES, "fusion", "strategy", "privacy", "runtime")
_SWEEP_PLUGINS = ("hydra/launcher/joblib", "hydra/sweeper/optuna")
_PATH_KEY = re.compile(r"output_dir|cache_dir|dataset\.(\w+\.)*root|(audio|video|text)\.weights")
_NAMES_KEY = re.compile(r"dataset\.(\w+\.)*(speakers|emotions)|split\.test_speakers")
# An item of a list: text in quotes, or the bare text between two of its brackets and commas.
_ITEM = re.compile(r"""'(?:\\.|[^'])*'|"(?:\\.|[^"])*"|(?P<bare>[^\[\],\s](?:[^\[\],]*[^\[\],\s])?)""")

OmegaConf.register_new_resolver("default_cache_dir", lambda: str(default_cache_dir()), replace=True)


def load_study(overrides: Sequence[str], config_dir: Path | str | None = None) -> Study:
    """`config_dir` is a folder with config groups of your own."""
    return to_study(compose_config(completed(overrides, config_dir)))


def completed(overrides: Sequence[str], config_dir: Path | str | None = None, sweeping: bool = False) -> list[str]:
    """Quotes paths and names, since Hydra's grammar refuses accents, and names a new output folder by default."""
    given = [_as_meant(override, sweeping) for override in overrides]
    if config_dir:
        given.append(_search_path(Path(config_dir).expanduser().resolve()))
    if any(override.key_or_group == "output_dir" for override in parse(given)):
        return given
    return [*given, f"output_dir=outputs/{datetime.now():%Y-%m-%d/%H-%M-%S.%f}"[:-3]]


def _as_meant(override: str, sweeping: bool) -> str:
    written, equals, value = override.partition("=")
    key = written.lstrip("+")
    if key in ("hydra.run.dir", "hydra.sweep.dir"):
        console.print(f"{key} has no effect here. Use output_dir to choose the folder.")
    if key in _GROUPS and value in ("null", ""):
        raise UserError(f"{key} needs a choice{f', such as {key}=none' if key in MODALITIES else ''}.")
    if key == "experiment":
        # Hydra's own guide writes +experiment=..., which it refuses where the group is already listed.
        return f"{key}={value}"
    if _NAMES_KEY.fullmatch(key) and value.startswith("["):
        # As text, a speaker 1_0 does not become the number 10.
        return f"{written}={_ITEM.sub(lambda item: quoted(item[0]) if item['bare'] else item[0], value)}"
    is_path = _PATH_KEY.fullmatch(key)
    if is_path and not value:
        raise UserError(f"{key} is empty, as an unset shell variable would leave it. Give it a value.")
    if not equals or value == "null" or value.startswith(("'", '"')):
        return override
    if not is_path or (sweeping and "," in value):
        with suppress(UserError):
            parse([override])
            return override
        if value.startswith(("[", "{")):
            return override
    return f"{written}={','.join(map(quoted, value.split(',') if sweeping else [value]))}"


def _search_path(folder: Path) -> str:
    """Hydra only warns of a missing folder, and takes the first config of a name, which is the shipped one."""
    if not folder.is_dir():
        raise UserError(f"There is no folder {folder}. Give the one that holds your groups, such as audio/mine.yaml.")
    for own in sorted(folder.glob("*/*.yaml")):
        shipped = resources.files(CONFIG_MODULE) / own.parent.name / own.name
        if shipped.is_file() and shipped.read_bytes() != own.read_bytes():
            console.print(f"{own} is ignored, since a shipped config has that name. Rename it to use it.")
    return f"hydra.searchpath=[{quoted(f'file://{folder}')}]"


def quoted(text: object) -> str:
    return QuotedString(str(text), Quote.single).with_quotes()


def parse(overrides: Sequence[str]) -> list[Override]:
    parser, parsed = OverridesParser.create(), []
    for override in overrides:
        try:
            parsed += parser.parse_overrides([override])
        except HydraException as error:
            raise UserError(
                f"Cannot read the override {override!r}. Write KEY=VALUE or KEY=[A,B], and put quotes around text "
                "with special characters, as in \"KEY='a=b'\"."
            ) from error
    return parsed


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


@contextmanager
def _own_hydra() -> Iterator[None]:
    """A process has one Hydra, and a program that calls us may be using it."""
    callers = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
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
    return f"There is no setting '{match[1]}' in this config. {suggestion(match[1], keys)}"


def _is_choice(override: str) -> bool:
    return re.split("[=@]", override)[0] in ("hydra.searchpath", *_GROUPS)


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
