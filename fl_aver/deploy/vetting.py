"""Checks the coordinator's settings before anything is built from them.

Any text in them could be a class to import, a file to read or a model to download. So none passes unless the installed
fl-aver offers it for that very setting, or the site's rules allow it.
"""

import dataclasses
import pkgutil
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, Literal, get_args, get_origin, get_type_hints

import yaml

from fl_aver.deploy.rules import Declined
from fl_aver.settings import Plugin
from fl_aver.shipped import CONFIG_FOLDER

_OUR_CLASS = re.compile(r"fl_aver(\.[A-Za-z]\w*)+", re.ASCII)


def vet(data: dict[str, Any], cls: type, allowed: Collection[str], path: tuple[str, ...] = ()) -> None:
    """Raises Declined unless `data`, the JSON form of a `cls`, names only what is installed or `allowed`."""
    if "_target_" in data:
        cls = _target(data["_target_"], allowed, path)
    for key, value in data.items():
        if key != "_target_":
            _vet_field(value, cls, allowed, (*path, key))


def _vet_field(value: Any, cls: type, allowed: Collection[str], path: tuple[str, ...]) -> None:
    key = path[-1]
    parts = list(_parts(_hints(cls).get(key)))
    if isinstance(value, int | float) and str in parts and int not in parts and float not in parts:
        value = str(value)  # As the setting itself will read it.
    if isinstance(value, list):
        for item in value:
            # `dict()` would read a mapping's two keys as a setting and its value, and keys are not checked.
            if isinstance(item, dict):
                raise _declined(value, path)
            _vet_field(item, cls, allowed, path)
    elif isinstance(value, dict):
        inner = [part for part in parts if isinstance(part, type) and _hints(part)]
        vet(value, inner[0] if inner else object, allowed, path)
    elif isinstance(value, str) and value not in allowed and value not in _offered(cls, key):
        raise _declined(value, path)


def _target(name: Any, allowed: Collection[str], path: tuple[str, ...]) -> type:
    if isinstance(name, str) and (name in allowed or _OUR_CLASS.fullmatch(name)):
        try:
            target = pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise Declined(f"{name!r} is not installed at this site.") from error
        # A name can reach another package through a module of ours that imports it.
        ours = isinstance(target, type) and target.__module__.startswith("fl_aver.")
        if isinstance(target, type) and issubclass(target, Plugin) and (ours or name in allowed):
            return target
    raise _declined(name, (*path, "_target_"))


def _declined(value: Any, path: tuple[str, ...]) -> Declined:
    return Declined(
        f"{'.'.join(path)}={value!r} is not part of fl-aver. A site that trusts it lists it in its rule `allow`."
    )


def _offered(cls: type, key: str) -> set[Any]:
    hint = _hints(cls).get(key)
    choices = {choice for part in _parts(hint) if get_origin(part) is Literal for choice in get_args(part)}
    default = getattr(cls, key, None) if hint else None
    return choices | _shipped()[key] | ({default} if isinstance(default, str) else set())


@cache
def _hints(cls: type) -> dict[str, Any]:
    if not dataclasses.is_dataclass(cls):
        return {}
    hints = get_type_hints(cls)
    return {field.name: hints[field.name] for field in dataclasses.fields(cls)}


def _parts(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in get_args(hint):
        yield from _parts(argument)


@cache
def _shipped() -> defaultdict[str, set[str]]:
    """By key, the texts in the installed config files, such as the names of their pretrained models."""
    texts: defaultdict[str, set[str]] = defaultdict(set)

    def collect(node: Any, key: str) -> None:
        if isinstance(node, dict):
            for name, value in node.items():
                collect(value, name)
        elif isinstance(node, str):
            texts[key].add(node)

    for file in CONFIG_FOLDER.rglob("*.yaml"):
        collect(yaml.safe_load(file.read_bytes()), "")
    return texts
