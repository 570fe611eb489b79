import json

import pytest
from typer.testing import CliRunner

from fl_aver.cli import app
from fl_aver.errors import UserError
from fl_aver.results.folder import find_runs, read_run
from fl_aver.study.run import run_study
from tests.deploy.conftest import LENIENT, STUDY, labs, new_labs, recordings  # noqa: F401
from tests.processes import offline, run_offline

FLWR_RUN = "tests.flower_app.stock_flower"


def write_app(*arguments):
    CliRunner().invoke(app, ["flower-app", *map(str, arguments)], catch_exceptions=False)


@offline
def test_flowers_simulation_gives_the_predictions_of_our_runtimes(tiny_overrides, tiny_study, tmp_path, monkeypatch):
    """Its two nodes play three clients, each with a strategy's state and keys of its own."""
    settings = "strategy=scaffold", "privacy=secagg"
    pytest.importorskip("ray")
    monkeypatch.chdir(tmp_path)
    write_app("app", *tiny_overrides(*settings, "output_dir=by-flower", "cache_dir=flowers-cache"))
    run_offline(FLWR_RUN, tmp_path / "app")
    assert read_run(tmp_path / "by-flower").predictions.equals(run_study(tiny_study(*settings)).predictions)
    assert (tmp_path / "by-flower/report.html").exists()


@offline
def test_supernodes_are_real_sites_with_rules_of_their_own(labs, recordings, tmp_path, monkeypatch):  # noqa: F811
    settings = "federation.rounds=1", "arms=[federated]", "dataset.emotions=[anger,happiness,sadness]"
    labs.join("a"), labs.join("b")
    expected = labs.run(*settings)
    monkeypatch.chdir(tmp_path)
    write_app(
        "app",
        "--site=a",
        "--site=b",
        *labs.audio,
        *STUDY,
        *settings,
        "federation.patience=600",
        "output_dir=by-flower",
        "cache_dir=own",
    )
    for name in "ab":
        (folder := tmp_path / f"node-{name}").mkdir()
        (folder / "site.yaml").write_text(json.dumps(LENIENT))
    run_offline(
        FLWR_RUN, tmp_path / "app", *(f'site="{n}" data="{recordings / n}" folder="{tmp_path}/node-{n}"' for n in "ab")
    )
    assert read_run(tmp_path / "by-flower").scores.equals(expected.scores)
    found, ours = (find_runs(folder.iterdir())[0] for folder in (tmp_path / "node-a/runs", labs.folder / "a/runs"))
    assert found.predictions.equals(ours.predictions)


def test_an_app_is_written_over_itself_but_not_over_another_project(tmp_path):
    write_app(tmp_path / "app")
    write_app(tmp_path / "app", "federation.rounds=77")
    assert "rounds: 77" in (tmp_path / "app/study.yaml").read_text()
    (tmp_path / "pyproject.toml").write_text("[project]")
    with pytest.raises(UserError, match="would be lost"):
        write_app(tmp_path)
    assert (tmp_path / "pyproject.toml").read_text() == "[project]"


def test_another_runtime_is_refused(tmp_path):
    with pytest.raises(UserError, match="Leave `runtime` out"):
        write_app(tmp_path, "runtime=loopback")
