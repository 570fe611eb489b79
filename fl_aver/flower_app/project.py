"""The files of a Flower App: a `pyproject.toml`, a module that names our two apps, and the study's settings."""

import os
from collections.abc import Sequence
from pathlib import Path

import yaml

from fl_aver.errors import UserError
from fl_aver.federation.runtime import Runtime
from fl_aver.files import write_text
from fl_aver.settings import plain
from fl_aver.study.config import Study

_MARK = "# Written by `fl-aver flower-app`."
_FILES = {
    "pyproject.toml": """\
[project]
name = "fl-aver-study"
version = "1.0.0"
description = "A study of federated emotion recognition"
# Flower is to install nothing: fl-aver must be where the SuperLink and each SuperNode run.
dependencies = []

[tool.flwr.app]
publisher = "fl-aver"

[tool.flwr.app.components]
serverapp = "fl_aver_study:server"
clientapp = "fl_aver_study:client"
""",
    "fl_aver_study.py": """\
from pathlib import Path

from fl_aver.flower_app.apps import NodeApp, server_app

STUDY = Path(__file__).resolve().with_name("study.yaml")
server = server_app(STUDY)
client = NodeApp(STUDY)
""",
}


def write_app(folder: Path, study: Study, sites: Sequence[str]) -> None:
    """Without `sites` the study is a simulation."""
    if type(study.runtime) is not Runtime:
        raise UserError("Flower decides where the clients of a Flower App run. Leave `runtime` out.")
    # Flower runs the app elsewhere, and the study's paths may be relative.
    described = {"working_folder": str(Path.cwd()), "sites": list(sites), "study": plain(study)}
    files = _FILES | {"study.yaml": yaml.safe_dump(described, sort_keys=False, allow_unicode=True)}
    for path in (folder / name for name in files):
        if path.exists() and not path.read_bytes().startswith(_MARK.encode()):
            raise UserError(f"{path} is not from `fl-aver flower-app`, and would be lost. Choose another folder.")
    for name, text in files.items():
        write_text(folder / name, f"{_MARK}\n{text}")


def sites_of(file: Path) -> list[str]:
    return yaml.safe_load(file.read_bytes())["sites"]


def enter_study(file: Path) -> Study:
    """Also goes to the folder from which its paths start."""
    described = yaml.safe_load(file.read_bytes())
    if not Path(described["working_folder"]).is_dir():
        raise UserError(
            f"This machine has no folder {described['working_folder']}. Change working_folder in study.yaml."
        )
    os.chdir(described["working_folder"])
    return Study(**described["study"])
