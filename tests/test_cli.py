import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from typer.testing import CliRunner

from fl_aver import api
from fl_aver.cli import app
from fl_aver.errors import UserError


def command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_simulate_report_and_cache(tiny_overrides, tmp_path):
    assert "synthetic" in command("simulate", *tiny_overrides()).lower()
    api.simulate(api.load_study(tiny_overrides("voting=max")))
    assert "voting" in command("report", tmp_path / "run0", tmp_path / "run1", "-o", tmp_path / "both.html")
    assert (tmp_path / "both.html").exists()
    command("cache", "--clear", f"cache_dir={tmp_path}/cache")
    assert not list(tmp_path.glob("cache/trainings/*"))


def test_inspect_prints_json(tiny_overrides):
    found = json.loads(command("inspect", "--json", *tiny_overrides()))
    assert (found["utterances"], found["speakers"], found["skipped"]) == (45, 3, [])
    assert found["emotions"] == {"anger": 15, "happiness": 15, "sadness": 15}


def test_a_config_group_of_ones_own(tmp_path):
    (tmp_path / "audio").mkdir()
    (tmp_path / "audio/mine.yaml").write_text("_target_: tests.tiny.TinyAudio")
    assert "TinyAudio" in command("simulate", "--config-dir", tmp_path, "audio=mine", "--cfg", "job")


def test_inspect_takes_a_config_folder_too(tmp_path, demo_root):
    (tmp_path / "dataset").mkdir()
    (tmp_path / "dataset/mine.yaml").write_text(f"defaults: [demo, _self_]\nspeaker_count: 3\nroot: {demo_root}")
    small = ("dataset=mine", "dataset.emotions=[anger,happiness,sadness]", f"cache_dir={tmp_path}/cache")
    assert json.loads(command("inspect", "--json", "-cd", tmp_path, *small))["speakers"] == 3


def test_a_name_that_the_terminal_cannot_encode_is_escaped(tmp_path):
    arguments = [sys.executable, "-m", "fl_aver.simulate", "--cfg", "job", "output_dir=José"]
    assert rb"Jos\xe9" in subprocess.check_output(arguments, env=os.environ | {"PYTHONIOENCODING": "ascii"})


def test_help_is_plain_text():
    assert " [required]" in command("report", "--help")


def test_the_version():
    assert command("--version") == f"fl-aver {version('fl-aver')}\n"


def test_a_missing_extra_is_named_before_any_work(tiny_study, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(UserError, match="needs an extra"):
        api.simulate(tiny_study("tensorboard=true"))
    assert not list(tmp_path.iterdir())


def test_a_small_install_names_the_package_that_it_lacks(monkeypatch):
    monkeypatch.setitem(sys.modules, "omegaconf", None)
    assert "omegaconf" in CliRunner().invoke(app, ["simulate"]).output


def test_a_mistake_ends_with_one_line_and_no_traceback():
    arguments = [Path(sys.executable).with_name("fl-aver"), "inspect", "dataset=ravdess", "dataset.root=/no/where"]
    result = subprocess.run(arguments, capture_output=True, text=True)
    assert result.returncode == 1
    assert result.stderr.startswith("Error: dataset.root '/no/where' does not exist") and result.stderr.count("\n") == 1


def test_the_default_study_opens_no_connection_and_ends_with_its_own_words(tmp_path):
    """The real AVER networks, on a smaller demo corpus, with the pretrained weights already downloaded."""
    api.load_study([]).video.front_end().weights_digest()
    script = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        print(event, arguments, file=sys.stderr, flush=True)
        os._exit(9)
sys.addaudithook(watch)
from fl_aver.simulate import main
main()
"""
    small = ["dataset.speaker_count=3", "dataset.emotions=[anger,fear]", "federation.rounds=1", "arms=[federated]"]
    folders = [f"cache_dir={tmp_path}/cache", f"output_dir={tmp_path}/run"]
    result = subprocess.run([sys.executable, "-c", script, *small, *folders], stderr=subprocess.PIPE, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.endswith("dataset.root=recordings\n") and "Warning" not in result.stderr
    assert set(api.read_run(tmp_path / "run").scores.branch) == {"audio", "video", "fused"}


def test_a_command_with_no_setting_runs_the_demo_experiment(tmp_path, monkeypatch):
    def stop(study):
        raise UserError(f"{study.federation.clients} clients, {study.audio == api.load_study([]).audio}")

    monkeypatch.setattr(api, "simulate", stop)
    for arguments, clients in (([], 8), ([f"output_dir={tmp_path}"], 8), (["dataset=demo"], 3)):
        assert f"Error: {clients} clients, True" in CliRunner().invoke(app, ["simulate", *arguments]).output
