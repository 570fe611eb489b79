"""What can be shown of Windows on Linux. `mypy --platform win32` in .ci/run covers the code that is not run here."""

import ntpath
import os
import subprocess
import sys
from pathlib import Path

import pytest

from fl_aver.files import write_text
from fl_aver.overrides import load_study

ROOT = Path(__file__).parents[1]


def like_windows(*arguments):
    path = os.pathsep.join([str(ROOT / "tests/like_windows"), str(ROOT)])
    environment = os.environ | {"PYTHONPATH": path, "PYTHONWARNDEFAULTENCODING": "1"}
    result = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=environment, capture_output=True, text=True)
    return result.returncode, result.stdout + result.stderr


def as_our_module(code, folder):
    prelude = "__name__ = 'fl_aver.probe'; import os, sys, pathlib; os.chdir(sys.argv[1]); file = pathlib.Path('a')"
    return like_windows("-c", f"{prelude}\n{code}", folder)


@pytest.mark.parametrize(
    ("code", "refusal"),
    [
        ("import fcntl", "no module"),
        ("os.sched_getaffinity(0)", "no attribute"),
        ("os.open('.', os.O_RDONLY)", "cannot open a folder"),
        ("held = file.open('wb'); file.unlink()", "in use"),
        ("os.mkdir('12:30')", "no such file name"),
        ("file.write_text('é')", "EncodingWarning"),
    ],
)
def test_the_stand_in_refuses_what_windows_does(code, refusal, tmp_path):
    status, output = as_our_module(code, tmp_path)
    assert status and refusal in output


def test_the_tutorial_needs_nothing_that_windows_lacks(tmp_path):
    options = ["-k", "adapted_model", f"--basetemp={tmp_path}", "-W", "error::EncodingWarning:fl_aver"]
    status, output = like_windows("-m", "pytest", "tests/test_tutorial.py", *options)
    assert status == 0, output


def test_features_that_an_earlier_study_has_mapped_do_not_fail_the_trimming_of_the_cache(tmp_path):
    for key in "ab":
        write_text(tmp_path / "features" / (key * 32) / "1.rows", "rows")
        os.utime(tmp_path / "features" / (key * 32), (0, 0))
    code = """
import numpy
from fl_aver.study.housekeeping import using_cache
rows = numpy.memmap(f"features/{'a' * 32}/1.rows", mode="r")
with using_cache(pathlib.Path.cwd(), limit_gb=0):
    pass
"""
    status, output = as_our_module(code, tmp_path)
    assert status == 0, output
    assert [entry.name for entry in (tmp_path / "features").iterdir()] == ["a" * 32]


def test_a_file_is_replaced_once_its_reader_has_closed_it(tmp_path):
    (tmp_path / "a").write_text("old")
    code = """
import time
from fl_aver.files import write_text
reader = file.open("rb")
time.sleep = lambda seconds: reader.close()
write_text(file, "new")
assert reader.closed
"""
    status, output = as_our_module(code, tmp_path)
    assert status == 0, output
    assert (tmp_path / "a").read_text() == "new"


@pytest.mark.parametrize("path", [r"C:\Users\José\new runs\1", "D:\\", r"\\server\share\takes"])
def test_a_windows_path_passes_through_an_override(path):
    study = load_study(["dataset=folder", f"dataset.root={path}", f"output_dir={path}"])
    assert str(study.dataset.root) == str(study.output_dir) == path


def test_git_can_check_the_project_out():
    rows = subprocess.check_output(["git", "ls-files", "--stage"], cwd=ROOT, text=True).splitlines()
    names = [row.partition("\t")[2] for row in rows]
    assert [row for row in rows if row.startswith("120000")] == [], "symbolic links"
    assert list(filter(ntpath.isreserved, names)) == []
    assert len(set(map(str.casefold, names))) == len(names) > 100
