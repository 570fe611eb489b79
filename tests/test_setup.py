"""The scripts that prepare .venv. Installing into it takes minutes, so .ci/run alone does that."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@pytest.fixture
def clone(tmp_path):
    """Beside it is a folder for the PATH, in which `python3` is too new and the wanted Python is missing."""
    shutil.copytree(ROOT / "scripts", tmp_path / "clone/scripts")
    shutil.copy(ROOT / "pyproject.toml", tmp_path / "clone")
    (tmp_path / "clone/.python-version").write_text("{}.{}\n".format(*sys.version_info))
    program(tmp_path / "bin/python3", "echo 3.99")
    for tool in ("cat", "cmp", "cp", "date", "dirname", "ls", "mv", "rm", "sed"):
        (tmp_path / "bin" / tool).symlink_to(shutil.which(tool))
    return tmp_path / "clone"


def run(clone, script):
    environment = {"PATH": str(clone.parent / "bin")}
    return subprocess.run([clone / "scripts" / script], env=environment, capture_output=True, text=True)


def with_recording_pip(clone, installed):
    program(clone / ".venv/bin/python", f'exec "{sys.executable}" "$@"')
    program(clone / ".venv/bin/pip", f'[ "$1" = list ] && printf "%s\\n" {installed} || echo "$@" >>calls')
    return clone / "calls"


@pytest.mark.parametrize("script", ["setup", "setup-edge", "run", "test"])
def test_without_the_right_python_a_script_says_what_to_do_and_changes_nothing(clone, script):
    program(clone / ".venv/bin/python", "echo 3.11")
    result = run(clone, script)
    assert result.returncode == 1
    assert result.stderr.startswith("fl-aver needs Python 3.") and "PYTHON=" in result.stderr
    assert [path.name for path in clone.glob(".venv*")] == [".venv"]


def test_an_environment_of_another_python_is_set_aside(clone):
    (clone.parent / "bin" / "python{}.{}".format(*sys.version_info)).symlink_to(Path(sys.executable).resolve())
    program(clone / ".venv/bin/python", "echo 3.11")
    result = run(clone, "make-venv")
    (old,) = clone.glob(".venv-old-*")
    assert result.returncode == 0 and old.name in result.stderr
    assert subprocess.check_output([clone / ".venv/bin/python", "-c", "import sys; print(sys.version)"], text=True) == (
        f"{sys.version}\n"
    )


def test_the_opencv_of_the_first_release_is_removed_and_its_pytorch_is_not_pinned(clone):
    calls = with_recording_pip(clone, "torch==2.14.0")
    (clone / ".venv/lib/python/site-packages/opencv_python_headless-4.13.dist-info").mkdir(parents=True)
    shutil.copy(clone / "pyproject.toml", clone / ".venv/installed-base")
    assert run(clone, "setup").returncode == 0
    assert calls.read_text().splitlines() == [
        "uninstall --yes opencv-python-headless opencv-contrib-python-headless",
        "install --editable .",
    ]


@pytest.mark.parametrize(
    ("installed", "upgrading", "kept"),
    [("torch==2.16.0", False, True), ("torch==2.16.0+cpu", True, True), ("torch==2.16.0", True, False)],
)
def test_a_pytorch_that_the_user_chose_is_kept(clone, installed, upgrading, kept):
    calls = with_recording_pip(clone, f"numpy==2.6.0 {installed}")
    if upgrading:
        (clone / ".venv/installed-base").write_text("an earlier pyproject.toml")
    assert [run(clone, "setup").returncode for _ in range(2)] == [0, 0]
    assert calls.read_text().split() == ["install", "--editable", ".", *[installed] * kept]
