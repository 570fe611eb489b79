"""Identifies the code that a cached result came from, so that an edit never gives a stale hit."""

import ast
import sys
import threading
import time
import uuid
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import fl_aver
from fl_aver.hashing import digest

_NUMERIC_LIBRARIES = ("av", "flwr", "numpy", "opencv-python-headless", "torch")
# All threads must get one answer, and Python 3.11 cannot parse in two at once.
_working = threading.Lock()


def code_version(*parts: type | str) -> str:
    """A key of these classes' or modules' source, and of all that they import from fl-aver or from beside them.

    Code that cannot be read, or that may differ from its file, gets a key of its own, which holds until
    `look_again()`. That is a class from a notebook, or a module that was edited while we were running.
    """
    with _working:
        return _version(parts)


def look_again() -> None:
    _version.cache_clear()


@cache
def _version(parts: tuple[type | str, ...]) -> str:
    pending = [part if isinstance(part, str) else part.__module__ for part in parts]
    homes = {name: _home(name) for name in ("fl_aver", *(module.partition(".")[0] for module in pending))}
    if not all(_source_file(module, homes) for module in pending):
        return uuid.uuid4().hex
    sources: dict[str, str] = {}
    while pending:
        module = pending.pop()
        if module not in sources and (path := _source_file(module, homes)):
            edited = path.stat().st_mtime
            if module in sys.modules and fl_aver.IMPORTED_AT < edited <= time.time():
                return uuid.uuid4().hex
            sources[module], imported = _read(module, path, edited)
            pending += imported
    return digest(sources, _library_versions())


@cache
def _library_versions() -> list[str]:
    return [found.version for name in _NUMERIC_LIBRARIES for found in distributions(name=name)]


def _home(name: str) -> list[Path]:
    """The folders of a package, or the file of a lone module."""
    module = sys.modules[name]
    return [Path(place) for place in getattr(module, "__path__", [getattr(module, "__file__", "")]) if place]


def _source_file(module: str, homes: Mapping[str, list[Path]]) -> Path | None:
    """Finds a module's file without importing it."""
    package, *inner = module.split(".")
    stems = [folder.joinpath(*inner) for folder in homes.get(package, ()) if folder.is_dir()]
    candidates = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    if not inner:
        lone = [path for paths in homes.values() for path in paths if path.suffix == ".py"]
        candidates += [*homes.get(package, ()), *(path.with_stem(package) for path in lone)]
    return next((path for path in candidates if path.is_file()), None)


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
