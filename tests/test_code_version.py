import importlib
import sys

import pytest

from fl_aver import code_version as module


@pytest.fixture
def version_with(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "lab").mkdir()

    def version(**changed):
        files = {"__init__": "", "main": "def f():\n from . import used", "used": "A = 1", "unused": "B = 1"}
        for name, text in (files | changed).items():
            (tmp_path / f"lab/{name}.py").write_text(text)
        importlib.import_module("lab")
        module.code_version.cache_clear()
        module._read.cache_clear()
        return module.code_version("lab.main")

    yield version
    del sys.modules["lab"]


def test_the_version_follows_the_code_that_is_imported(version_with):
    original = version_with()
    assert version_with(used="A = 2") != original
    assert version_with(used="A  =  1  # a comment") == original
    assert version_with(unused="B = 2") == original


def test_the_version_follows_the_libraries(version_with, monkeypatch):
    original = version_with()
    monkeypatch.setattr(module, "_library_versions", lambda: ["99"])
    assert version_with() != original
