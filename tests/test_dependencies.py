import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
USED_WITHOUT_AN_IMPORT = {
    "hydra-joblib-launcher",
    "hydra-optuna-sweeper",
    "onnxscript",  # by torch.onnx.export
    "silero-vad",  # for its weights
    "tqdm",  # by pooch, for the bar of a download
}


def imported():
    for file in (ROOT / "fl_aver").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_the_libraries_that_are_declared_are_those_that_are_used():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    extras = [line for name, lines in project["optional-dependencies"].items() if name != "dev" for line in lines]
    declared = {canonicalize_name(Requirement(line).name) for line in project["dependencies"] + extras}
    providers = packages_distributions()
    libraries = {name.partition(".")[0] for name in imported()} - sys.stdlib_module_names - {"fl_aver"}
    missing = {name for name in libraries if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))}
    assert not missing
    used = {canonicalize_name(provider) for name in libraries for provider in providers.get(name, [name])}
    assert declared - used == USED_WITHOUT_AN_IMPORT
