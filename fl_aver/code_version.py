"""Identifies the code that a cached result came from, so that an edit never gives a stale hit."""

import ast
import sys
import threading
import uuid
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path

from fl_aver.hashing import digest

_NUMERIC_LIBRARIES = ("av", "flwr", "numpy", "timm", "torch")
# Python 3.11 cannot parse in two threads at once.
_parsing = threading.Lock()


@cache
def code_version(*parts: type | str) -> str:
    """A key of these classes' or modules' source, and of all that they import from fl-aver or their own package."""
    pending = [part if isinstance(part, str) else part.__module__ for part in parts]
    packages = {"fl_aver", *(module.partition(".")[0] for module in pending)}
    if not all(_source_file(module) for module in pending):
        # A class from a notebook has no file to read, so its results last only as long as the class does.
        return uuid.uuid4().hex
    sources: dict[str, str] = {}
    while pending:
        module = pending.pop()
        if module not in sources and module.partition(".")[0] in packages and (path := _source_file(module)):
            sources[module], imported = _read(module, path)
            pending += imported
    return digest(sources, _library_versions())


@cache
def _library_versions() -> list[str]:
    return [version(name) for name in _NUMERIC_LIBRARIES]


def _source_file(module: str) -> Path | None:
    """Finds a module's file without importing it."""
    package, *inner = module.split(".")
    top = sys.modules[package]
    stems = [Path(folder, *inner) for folder in getattr(top, "__path__", ())]
    candidates = [path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py"))]
    if not inner and (file := getattr(top, "__file__", None)):
        candidates.append(Path(file))
    return next((path for path in candidates if path.is_file()), None)


@cache
def _read(module: str, path: Path) -> tuple[str, list[str]]:
    with _parsing:
        tree = ast.parse(path.read_bytes())
    package = module.split(".") if path.name == "__init__.py" else module.split(".")[:-1]
    # The syntax tree leaves out comments and layout, which change no result.
    return digest(ast.dump(tree)), list(_imports(tree, package))


def _imports(tree: ast.AST, package: list[str]) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) - node.level + 1] if node.level else []
            origin = ".".join([*parent, *filter(None, [node.module])])
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)
