"""Identifies the code that a cached result came from, so that an edit never gives a stale hit."""

import ast
import sys
import threading
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.metadata import distributions, packages_distributions
from importlib.util import find_spec
from pathlib import Path

import fl_aver
from fl_aver.hashing import digest

_NUMERIC_LIBRARIES = (
    "av",
    "flwr",
    "numpy",
    "onnxruntime",
    "opencv-contrib-python-headless",
    "scipy",
    "silero-vad",
    "torch",
    "torchaudio",
)
_KNOWN = {*sys.stdlib_module_names, "av", "cv2", "flwr", "numpy", "torch"}
_distributions = cache(packages_distributions)
# All threads must get one answer, also where that is a random key.
_working = threading.Lock()


def code_version(*parts: type | str) -> str:
    """A key of these classes' or modules' source, and of all that they import. Installed libraries count by version.

    Code that cannot be read, or that may differ from its file, gets a key of its own, which holds until
    `look_again()`. That is a class from a notebook, or a module that was edited while we were running.
    """
    with _working:
        return _version(parts)


def modules_of(names: Iterable[str]) -> list[str]:
    """The modules of those import paths that are not Flower's, whose version is in every key."""
    return [name.rpartition(".")[0] for name in names if "." in name and not name.startswith("flwr.")]


def look_again() -> None:
    _version.cache_clear()


@cache
def _version(parts: tuple[type | str, ...]) -> str:
    pending = [part if isinstance(part, str) else part.__module__ for part in parts]
    homes = {name: _home(name) for name in ("fl_aver", *map(_package, pending))}
    if not all(_source_file(module, homes) for module in pending):
        return uuid.uuid4().hex
    sources: dict[str, str] = {}
    libraries: set[str] = set()
    while pending:
        module = pending.pop()
        if module not in sources and (path := _source_file(module, homes)):
            edited = path.stat().st_mtime
            if module in sys.modules and fl_aver.IMPORTED_AT < edited <= time.time():
                return uuid.uuid4().hex
            sources[module], imported = _read(module, path, edited)
            pending += imported
            # A plug-in's helpers may lie anywhere on the path.
            strangers = set(map(_package, imported)) - homes.keys() - _KNOWN if _package(module) != "fl_aver" else ()
            for name in strangers:
                if (home := _home(name)) and _is_installed(home[0]):
                    libraries.update(_distributions().get(name, ()))
                else:
                    homes[name] = home
    return digest(sources, _library_versions(), *map(_versions_of, sorted(libraries)))


@cache
def _library_versions() -> list[str]:
    return [version for name in _NUMERIC_LIBRARIES for version in _versions_of(name)]


def _versions_of(distribution: str) -> list[str]:
    return [found.version for found in distributions(name=distribution)]


def _package(module: str) -> str:
    return module.partition(".")[0]


def _home(name: str) -> list[Path]:
    """The folders of a package, or the file of a lone module. It is not imported."""
    if module := sys.modules.get(name):
        places = getattr(module, "__path__", [getattr(module, "__file__", "")])
    else:
        places = (spec.submodule_search_locations or [spec.origin]) if name and (spec := find_spec(name)) else []
    return [Path(place) for place in places if place]


def _is_installed(home: Path) -> bool:
    return home.parent.name in ("site-packages", "dist-packages") and home.stem in _distributions()


def _source_file(module: str, homes: Mapping[str, list[Path]]) -> Path | None:
    package, *inner = module.split(".")
    stems = [folder.joinpath(*inner) for folder in homes.get(package, ()) if folder.is_dir()]
    candidates = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    lone = [] if inner else [path for path in homes.get(package, ()) if path.suffix == ".py"]
    return next((path for path in (*candidates, *lone) if path.is_file()), None)


@cache
def _read(module: str, path: Path, _edited: float) -> tuple[str, list[str]]:
    tree = ast.parse(path.read_bytes())
    package = module.split(".") if path.name == "__init__.py" else module.split(".")[:-1]
    # The syntax tree leaves out comments and layout, which change no result.
    return digest(ast.dump(tree)), list(_imports(tree, package))


def _imports(tree: ast.AST, package: list[str]) -> Iterator[str]:
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else []
            origin = ".".join([*parent, *filter(None, [node.module])])
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
        elif not isinstance(node, ast.expr):  # Expressions are most of a tree, and hold no imports.
            yield from _imports(node, package)
