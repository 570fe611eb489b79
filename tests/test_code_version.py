import importlib
import os
import sys

import pytest

from fl_aver import code_version as module

FILES = {
    "lab/__init__": "",
    "lab/main": "def f():\n from . import used\n import sibling, numpy, yaml, absent\n from tools import deep",
    "lab/used": "A = 1",
    "lab/unused": "B = 1",
    "lone": "def f():\n try: pass\n except OSError: import sibling",
    "sibling": "C = 1",
    "tools/deep": "D = 1",
}


@pytest.fixture
def version_with(tmp_path, monkeypatch):
    """The version after an edit that was made before this process began, unless it is `fresh`."""
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lab").mkdir()
    (tmp_path / "tools").mkdir()
    edits = iter(range(1, 99))

    def version(name, changed=None, fresh=False):
        for stem, text in (FILES | (changed or {})).items():
            (tmp_path / f"{stem}.py").write_text(text)
            if not fresh:
                os.utime(tmp_path / f"{stem}.py", (0, next(edits)))
        importlib.import_module(name)
        module.look_again()
        return module.code_version(name)

    yield version
    for name in ("lab", "lab.main", "lone"):
        sys.modules.pop(name, None)


def test_the_version_follows_the_code_that_is_imported(version_with):
    original = version_with("lab.main")
    assert version_with("lab.main", {"lab/used": "A = 2"}) != original
    assert version_with("lab.main", {"lab/used": "A  =  1  # a comment"}) == original
    assert version_with("lab.main", {"lab/unused": "B = 2"}) == original


@pytest.mark.parametrize("helper", ["sibling", "tools/deep"])
def test_a_helper_outside_the_package_counts(version_with, helper):
    assert version_with("lab.main") == version_with("lab.main") != version_with("lab.main", {helper: "E = 2"})


def test_a_plug_ins_installed_libraries_count_by_their_version(version_with, monkeypatch):
    original, versions_of = version_with("lab.main"), module._versions_of
    monkeypatch.setattr(module, "_versions_of", lambda name: ["99"] if name == "PyYAML" else versions_of(name))
    assert version_with("lab.main") != original


def test_a_lone_module_counts_with_its_siblings(version_with):
    assert version_with("lone") == version_with("lone") != version_with("lone", {"sibling": "C = 2"})


def test_code_that_may_differ_from_its_file_is_never_reused(version_with):
    assert version_with("lone", fresh=True) != version_with("lone", fresh=True) == module.code_version("lone")


def test_the_version_follows_the_libraries(version_with, monkeypatch):
    original = version_with("lone")
    monkeypatch.setattr(module, "_library_versions", lambda: ["99"])
    assert version_with("lone") != original
