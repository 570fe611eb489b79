"""From Hydra overrides to a checked `Study`. A mistake is named here, before any work and before PyTorch loads."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import ValidationError

from fl_aver.corpus.utterance import MODALITIES
from fl_aver.errors import UserError, suggestion
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import default_cache_dir

CONFIG_MODULE = "fl_aver.conf"
_GROUPS = ("dataset", "split", "partition", *MODALITIES, "fusion", "strategy", "privacy", "runtime")
_PATH_KEY = re.compile(r"output_dir|cache_dir|dataset\.(\w+\.)?root|(audio|video|text)\.weights")
_NAMES_KEY = re.compile(r"dataset\.(\w+\.)?(speakers|emotions)|split\.test_speakers")

OmegaConf.register_new_resolver("default_cache_dir", lambda: str(default_cache_dir()), replace=True)


def load_study(overrides: Sequence[str]) -> Study:
    return to_study(compose_config(completed(overrides)))


def completed(overrides: Sequence[str], sweeping: bool = False) -> list[str]:
    """Quotes paths and names, since Hydra's grammar refuses accents, and names a new output folder by default."""
    given = [_quoted(override, sweeping) for override in overrides]
    if any(override.key_or_group == "output_dir" for override in parse(given)):
        return given
    return [*given, f"output_dir=outputs/{datetime.now():%Y-%m-%d/%H-%M-%S.%f}"[:-3]]


def _quoted(override: str, sweeping: bool) -> str:
    key, _, value = override.partition("=")
    if key in _GROUPS and value in ("null", ""):
        raise UserError(f"{key} needs a choice{f', such as {key}=none' if key in MODALITIES else ''}.")
    if _NAMES_KEY.fullmatch(key) and value.startswith("[") and not re.search("['\"]", value):
        # As text, a speaker 1_0 does not become the number 10.
        return key + "=" + re.sub(r"[^\[\],\s](?:[^\[\],]*[^\[\],\s])?", lambda name: quoted(name[0]), value)
    is_hydra_syntax = value == "null" or value.startswith(("'", '"')) or (sweeping and "," in value)
    if not _PATH_KEY.fullmatch(key) or not value or is_hydra_syntax:
        return override
    return f"{key}={quoted(value)}"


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


def shipped_sweep(overrides: Sequence[str]) -> list[str]:
    """The values that the chosen experiment sweeps over, less the settings that `overrides` fix."""
    parsed = parse(overrides)
    choices = [str(o.input_line) for o in parsed if _is_choice(str(o.input_line)) and not o.is_sweep_override()]
    if not any(choice.startswith("experiment=") for choice in choices):
        return []
    swept = compose_config(choices, with_hydra=True).hydra.sweeper.params or {}
    given = {override.key_or_group for override in parsed}
    return [f"{key}={values}" for key, values in swept.items() if key not in given]


def compose_config(overrides: Sequence[str], with_hydra: bool = False) -> DictConfig:
    if swept := [override.input_line for override in parse(overrides) if override.is_sweep_override()]:
        raise UserError(f"{swept[0]} gives several values. Add -m to sweep over them, or write a list as [A,B].")
    with initialize_config_module(CONFIG_MODULE, version_base="1.3"):
        try:
            return compose("config", list(overrides), return_hydra_config=with_hydra)
        except MissingConfigException as error:
            group, _, choice = str(error.missing_cfg_file).rpartition("/")
            raise UserError(
                f"There is no {group} called '{choice}'. {suggestion(choice, error.options or ())}"
            ) from error
        except HydraException as error:
            raise UserError(_unknown_key(overrides, str(error)) or " ".join(str(error).splitlines()[:2])) from error


def _unknown_key(overrides: Sequence[str], message: str) -> str | None:
    if not (match := re.match(r"Could not override '([^']+)'", message)):
        return None
    others = [override for override in overrides if override.partition("=")[0] != match[1]]
    if len(others) == len(overrides):
        return None
    keys = ["experiment", *_keys(OmegaConf.to_container(compose("config", [o for o in others if _is_choice(o)])))]
    return f"There is no setting '{match[1]}' in this config. {suggestion(match[1], keys)}"


def _is_choice(override: str) -> bool:
    return override.partition("=")[0] in ("experiment", "hydra.searchpath", *_GROUPS)


def _keys(node: Any, prefix: str = "") -> Iterator[str]:
    for key, value in node.items() if isinstance(node, Mapping) else ():
        yield f"{prefix}{key}"
        yield from _keys(value, f"{prefix}{key}.")


def to_study(config: DictConfig) -> Study:
    try:
        fields: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        absent = {modality: None for modality in MODALITIES if not (fields.get(modality) or {}).get("_target_")}
        return Study(**fields | absent)
    except OmegaConfBaseException as error:
        raise UserError(f"{error.full_key}: {str(error).splitlines()[0]}") from error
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
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it must")
    return f"{key} cannot be {given!r}: {reason}."
