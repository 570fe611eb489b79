import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml

from fl_aver.errors import UserError
from fl_aver.overrides import load_study, shipped_sweep
from fl_aver.results.folder import find_runs, read_run
from fl_aver.results.verdict import verdict
from fl_aver.simulate import main
from fl_aver.study.run import run_study

ROOT = Path(__file__).parents[1]


@pytest.fixture
def sweep(tiny_overrides, tmp_path):
    return lambda *extra: ["-m", *tiny_overrides(f"output_dir={tmp_path}/my sweep", *extra)]


def test_a_sweep_trains_nothing_twice_and_ends_with_one_comparison(sweep, tmp_path, capsys):
    main(sweep("federation.clients=1,3", "voting=mean,max"))
    runs = find_runs([tmp_path / "my sweep"])
    assert [run.folder.name for run in runs] == ["0", "1", "2", "3"]
    # The centralized model is the same for any number of clients.
    assert [run.summary["trainings"]["trained"] for run in runs] == [3, 0, 4, 0]
    assert all((folder / "report.html").exists() for folder in (tmp_path / "my sweep", runs[3].folder))
    assert "voting" in capsys.readouterr().out
    compared = json.loads((tmp_path / "my sweep/summary.json").read_text())["comparisons"]
    assert [list(row) for row in compared] == [["run", "baseline", "gain", "low", "high"]] * 3
    for row, run in zip(compared, runs[1:], strict=True):
        assert (row["run"], row["baseline"]) == (run.folder.name, "0")
        assert row["low"] <= row["gain"] == pytest.approx(run.score("federated") - runs[0].score("federated"))
    with pytest.raises(UserError, match="is a sweep"):
        read_run(tmp_path / "my sweep")


def test_what_the_noise_cost_is_the_difference_from_the_job_without_it(sweep, tmp_path):
    pytest.importorskip("dp_accounting")
    main(sweep("privacy=dp_1,none", "arms=[local,federated]"))
    noised, plain = find_runs([tmp_path / "my sweep"])
    cost = noised.summary["without_noise"]
    assert cost["uar"] == plain.score("federated")
    assert cost["gain"] == pytest.approx(plain.score("federated") - noised.score("federated"))
    assert "privacy noise (epsilon 1)" in verdict(noised).headline and "The noise" in verdict(noised).details[0]
    assert "without_noise" not in plain.summary
    assert plain.speakers.groupby("client")["speaker"].nunique().tolist() == [1, 1, 1]


@pytest.mark.parametrize("experiment", ["strategies", "personalisation", "mmer_length", "mmer_size", "mmer_stopping"])
def test_a_shipped_sweep_over_methods_has_validation_data_to_pick_by(experiment):
    assert load_study([f"experiment={experiment}"]).split.validation > 0


def test_a_failed_job_is_shown_at_once_and_the_others_go_on(sweep, tmp_path, capsys):
    with pytest.raises(SystemExit, match=r"1 of 2 jobs failed\. Job 0: .*9"):
        main(sweep("federation.clients=9,2"))
    messages = capsys.readouterr().err
    assert messages.index("failed") < messages.index("Job 1")
    assert [run.folder.name for run in find_runs([tmp_path / "my sweep"])] == ["1"]
    (failed,) = json.loads((tmp_path / "my sweep/summary.json").read_text())["failed"]
    assert failed["run"] == "0" and "federation.clients=9" in failed["overrides"]
    page = (tmp_path / "my sweep/report.html").read_text(encoding="utf-8")
    assert "1 job failed: 0." in page and "is more than the 3 speakers" in page and 'href="1/report.html"' in page


@pytest.mark.parametrize(
    "mistake", ["federation.clients=2,3,0", "strategy=fedavg,fedprx", "federation.clents=2,3", "audio.lr=interval(1,2)"]
)
def test_a_bad_value_is_refused_before_any_work(sweep, tmp_path, mistake):
    with pytest.raises(SystemExit, match=r"cannot be 0|Did you mean|needs a search"):
        main(sweep(mistake))
    assert not list(tmp_path.iterdir())


def test_one_impossible_combination_fails_alone(sweep):
    with pytest.raises(SystemExit, match=r"1 of 4 jobs failed\. Job 3: .*validation"):
        main(sweep("split.validation=0.3,0", "stopping.rule=epochs,accuracy", "arms=[federated]"))


def test_a_sweep_replaces_no_other_report(sweep, tmp_path):
    (tmp_path / "my sweep").mkdir()
    (tmp_path / "my sweep/report.html").write_text("mine")
    with pytest.raises(SystemExit, match="results of other work"):
        main(sweep("voting=mean,max"))


def test_a_sweep_whose_every_job_failed_can_be_mended_in_the_same_folder(sweep, tmp_path):
    with pytest.raises(SystemExit, match="3 of 3 jobs failed"):
        main(sweep("federation.clients=7,8,9"))
    main(sweep("voting=mean,max", "arms=[federated]"))
    assert "Failed jobs" not in (tmp_path / "my sweep/report.html").read_text(encoding="utf-8")
    with pytest.raises(SystemExit, match="results of other work"):
        main(sweep("federation.clients=2,3"))


def test_a_search_goes_on_after_a_failed_trial(sweep):
    with pytest.raises(SystemExit, match="2 of 2 jobs failed"):
        main(
            sweep(
                "hydra/sweeper=optuna", "hydra.sweeper.n_trials=2", "hydra.sweeper.n_jobs=1", "federation.clients=8,9"
            )
        )


def test_an_experiment_brings_its_own_sweep_unless_the_value_is_given():
    assert shipped_sweep(["experiment=label_noise"]) == ["conditions.label_noise=0,0.1,0.2,0.4"]
    assert shipped_sweep(["experiment=label_noise", "conditions.label_noise=0.3"]) == []


def test_a_search_maximises_the_validation_score(sweep, tmp_path):
    search = ("hydra/sweeper=optuna", "hydra.sweeper.n_trials=3", "audio.lr=tag(log,interval(1e-5,0.1))")
    main(sweep(*search, "arms=[federated]", "split.validation=0.5"))
    scores = [run.validation_score for run in find_runs([tmp_path / "my sweep"])]
    assert len(set(scores)) > 1
    assert yaml.safe_load((tmp_path / "my sweep/optimization_results.yaml").read_text())["best_value"] == max(scores)


def test_a_search_that_an_experiment_sets_up_maximises_too(sweep, tmp_path):
    (tmp_path / "experiment").mkdir()
    search = {"n_trials": 2, "n_jobs": 1, "params": {"audio.lr": "choice(1e-6,0.01)"}}
    defaults = [{"override /hydra/sweeper": "optuna"}, {"override /hydra/sweeper/sampler": "grid"}]
    text = yaml.safe_dump({"defaults": defaults, "hydra": {"sweeper": search}})
    (tmp_path / "experiment/mine.yaml").write_text(f"# @package _global_\n{text}")
    overrides = sweep("experiment=mine", "arms=[federated]", "split.validation=0.5")
    main(["--config-dir", str(tmp_path), *(one for one in overrides if not one.startswith("audio.lr"))])
    low, high = sorted(run.validation_score for run in find_runs([tmp_path / "my sweep"]))
    assert low < high == yaml.safe_load((tmp_path / "my sweep/optimization_results.yaml").read_text())["best_value"]


def test_a_sweep_takes_a_glob_and_a_folder_named_by_the_time(sweep, tmp_path):
    main(sweep("strategy=glob(fedavg*)", "arms=[federated]", f"output_dir={tmp_path}/" + r"\${a} ${now:%f}"))
    (folder,) = tmp_path.glob("${a} *")
    assert [run.config["strategy"]["_target_"].split(".")[-1] for run in find_runs([folder])] == ["Strategy", "FedAvgM"]


def test_parallel_jobs_share_a_cache_and_go_on_after_sigkill(sweep, tiny_study, tmp_path):
    settings = ("federation.rounds=60", "arms=[federated]", "strategy=fedavgm")
    parallel = ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "voting=mean,max")
    command = [sys.executable, "-m", "fl_aver.simulate", *sweep(*settings, *parallel)]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True) as process:
        while process.poll() is None and not list(tmp_path.glob("cache/trainings/*/checkpoint.safetensors")):
            time.sleep(0.005)
        os.killpg(process.pid, signal.SIGKILL)
    assert not list(tmp_path.glob("cache/trainings/*/model.safetensors"))

    subprocess.run(command, cwd=ROOT, check=True)
    runs = find_runs([tmp_path / "my sweep"])
    assert sorted(run.summary["trainings"]["trained"] for run in runs) == [0, 1]
    undisturbed = run_study(tiny_study(*settings, f"cache_dir={tmp_path}/other"))
    assert runs[0].predictions.equals(undisturbed.predictions)
