import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fl_aver.errors import UserError
from fl_aver.results import folder
from fl_aver.results.folder import find_runs, read_run
from tests.results import made_up
from tests.results.made_up import HOSTILE


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    frames = made_up.tables(HOSTILE, HOSTILE[:4], speakers=2) | {"embeddings": made_up.embeddings(HOSTILE)}
    return made_up.write(tmp_path_factory.mktemp("run"), frames, HOSTILE, config={"speakers": ["007", "no", "1e3"]})


def test_names_and_numbers_survive_a_round_trip(finished):
    run = read_run(finished.folder)
    assert (run.config, run.summary) == ({"speakers": ["007", "no", "1e3"]}, finished.summary)
    for name in ("predictions", "validation", "windows", "holdings", "rounds"):
        pd.testing.assert_frame_equal(getattr(run, name), getattr(finished, name), check_exact=True)
    assert set(run.predictions["label"]) == set(HOSTILE)
    assert set(run.clients) == {"007", "NA", "=1+1", "'=x"}
    given = made_up.embeddings(HOSTILE)
    assert list(run.embeddings["label"]) == list(given["label"])
    for read, written in zip(run.embeddings["vector"], given["vector"], strict=True):
        np.testing.assert_allclose(read, written, atol=0.01)


def test_no_cell_is_a_formula_and_plain_names_are_unchanged(finished):
    with (finished.folder / "predictions.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header[:8] == ["seed", "fold", "arm", "client", "speaker", "utterance", "label", "branch"]
    assert header[8:] == [f"p_{name}" for name in HOSTILE]
    assert {row[3] for row in rows} == {"007", "NA", "'=1+1", "''=x"}
    assert not any(cell.startswith(tuple("=+-@")) for row in rows for cell in row)


def rewrite(name, change):
    return lambda run: (run / name).write_bytes(change((run / name).read_bytes()))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "no folder"),
        (lambda run: (run / "summary.json").unlink(), "no finished run"),
        (rewrite("summary.json", lambda data: data[:50]), "summary.json is damaged"),
        (rewrite("summary.json", lambda data: b"[]"), "summary.json is damaged"),
        (rewrite("summary.json", lambda data: data.replace(b'"uar"', b'"x"')), "incomplete"),
        (rewrite("summary.json", lambda data: json.dumps({"format": 2}).encode()), "format 2.*Upgrade"),
        (rewrite("config.yaml", lambda data: b"a: [1"), "config.yaml is damaged"),
        (lambda run: (run / "rounds.csv").unlink(), "rounds.csv is damaged"),
        (rewrite("rounds.csv", lambda data: b"".join(data.splitlines(True)[:9])), "8 rows in place of"),
        (rewrite("predictions.csv", lambda data: data[:-60]), "probability is missing"),
        (rewrite("predictions.csv", lambda data: data.replace(b"speaker", b"who")), "'speaker' is missing"),
        (rewrite("predictions.csv", lambda data: data.replace(b",007,audio", b",7,audio")), "not one of"),
        (rewrite("predictions.csv", lambda data: b"\xff\x00" * 99), "predictions.csv is damaged"),
        (rewrite("embeddings.safetensors", lambda data: data[:-9]), "embeddings.safetensors is damaged"),
    ],
)
def test_damage_is_named(finished, tmp_path, damage, message):
    damage(shutil.copytree(finished.folder, tmp_path / "run"))
    with pytest.raises(UserError, match=message):
        read_run(tmp_path / "run")


def test_a_write_that_fails_leaves_no_finished_run(finished, tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    run = shutil.copytree(finished.folder, tmp_path / "run")
    monkeypatch.setattr(folder, "write_csv", full_disk)
    with pytest.raises(OSError, match="No space"):
        made_up.write(run)
    assert not (run / "summary.json").exists()


def test_a_file_name_that_is_not_unicode_does_not_cost_the_run(tmp_path):
    frames = made_up.tables(speakers=1)
    frames["predictions"]["utterance"] = pd.Series(["caf\udce9"] * len(frames["predictions"]), dtype=object)
    made_up.write(tmp_path, frames, skipped=[{"path": "b\udce9.wav", "reason": "empty"}])
    run = read_run(tmp_path)
    assert (run.predictions["utterance"][0], run.summary["skipped"][0]["path"]) == (r"caf\udce9", r"b\udce9.wav")


def test_a_sweep_gives_its_finished_jobs_in_numeric_order(tmp_path):
    for job in ("10", "2", "0"):
        made_up.write(tmp_path / job, {})
    (tmp_path / "1").mkdir()
    assert [run.folder.name for run in find_runs([tmp_path, tmp_path / "2"])] == ["0", "2", "10"]
    with pytest.raises(UserError, match="no finished run"):
        find_runs([tmp_path / "1"])


@pytest.mark.parametrize(("arms", "chosen"), [(made_up.SKILL, "federated"), ({"local": 1}, "local")])
def test_the_validation_score_never_reads_test_data(tmp_path, arms, chosen):
    frames = made_up.tables(skill=arms, speakers=1)
    validation = frames["predictions"].copy()
    perfect = (validation["arm"] == chosen) & (validation["branch"] == "fused")
    validation.loc[perfect, "label"] = validation.filter(regex="^p_").idxmax(axis=1).str[2:]
    run = made_up.write(tmp_path, frames | {"validation": validation})
    assert run.score(chosen) < run.validation_score == 1
    assert made_up.write(tmp_path, frames | {"validation": pd.DataFrame()}).validation_score is None
    assert not (tmp_path / "validation.csv").exists()


def test_a_folder_of_format_1_still_opens():
    run = read_run(Path(__file__).parent / "format_1")
    assert (run.arms, run.clients, run.classes) == (["local", "federated"], ["1", "2"], ["anger", "fear"])
    assert run.client_scores.query("arm == 'federated'")["uar"].mean() == pytest.approx(run.score("federated"))
    assert run.gain().gain == pytest.approx(run.score("federated") - run.score("local"))
