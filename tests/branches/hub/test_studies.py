import shutil
import subprocess
import sys

import numpy as np
import pytest

from fl_aver import api
from fl_aver.branches.hub.blueprint import read_blueprint
from fl_aver.branches.hub.encoder import Encoder
from fl_aver.deploy.rules import Declined
from fl_aver.deploy.vetting import vet
from fl_aver.features.media import FileRecording
from fl_aver.inference.export import export_model
from fl_aver.inference.predictor import load_model
from fl_aver.inference.probes import probes
from fl_aver.settings import plain
from fl_aver.study.config import Study
from fl_aver.tensors import load_tensors
from tests.inference.test_commands import SMALL_DEVICE


@pytest.fixture
def study(demo_root, tmp_path):
    runs = iter(range(100))

    def load(*overrides, **models):
        corpus = [f"dataset.root={demo_root}", "dataset.speaker_count=3", "dataset.emotions=[anger,happiness,sadness]"]
        folders = [f"cache_dir={tmp_path}/cache", f"output_dir={tmp_path}/run{next(runs)}"]
        branches = [f"{name}={'hub' if name in models else 'none'}" for name in ("audio", "video", "text")]
        branches += [f"{name}.{field}" for name, m in models.items() for field in (f"weights={m}", "precision=float32")]
        return api.load_study([*corpus, *folders, *branches, "device=cpu", "arms=[federated]", *overrides])

    return load


def probabilities(run, arm="federated"):
    rows = run.predictions[run.predictions["arm"] == arm].sort_values(["client", "branch", "utterance"])
    return rows.filter(like="p_").to_numpy()


@pytest.mark.parametrize(
    ("models", "overrides"),
    [
        ({"audio": "wavlm", "video": "test_resnet", "text": "bert"}, ["audio.layers=[1,2]", "text.solver=descent"]),
        ({"audio": "whisper", "video": "dinov2"}, ["audio.tune=lora", "audio.reads=units", "video.tune=top"]),
        ({"audio": "wavlm"}, ["audio.tune=top", "audio.layers=[1,3]"]),
    ],
    ids=["frozen", "tuned", "wavlm tuned"],
)
def test_a_model_stands_alone_and_so_does_its_export(study, tiny_model, tmp_path, demo_root, models, overrides):
    copies = {name: shutil.copytree(tiny_model(family), tmp_path / "own" / name) for name, family in models.items()}
    run = api.simulate(study(*overrides, "federation.rounds=2", "dataset.takes=2", **copies))
    shutil.rmtree(tmp_path / "own")
    shutil.rmtree(tmp_path / "cache")
    read_blueprint.cache_clear()

    again = api.evaluate(run.folder, study("dataset.takes=2", audio="unused"))
    tested, scored = (r.predictions.drop_duplicates(["utterance", "branch"]) for r in (run, again))
    both = tested[tested["branch"] != "fused"].merge(scored, on=["utterance", "branch"])
    assert set(both["branch"]) == set(models)
    if "tune" in "".join(overrides):
        np.testing.assert_allclose(both["p_anger_x"], both["p_anger_y"], atol=1e-3)

    export_model(run.folder, tmp_path / "export")
    expected = load_model(run.folder).predict(probes()[3]).branches
    assert set(expected) == set(models)
    found = load_model(tmp_path / "export/float").predict(probes()[3]).branches
    assert found == {name: pytest.approx(row, abs=0.01) for name, row in expected.items()}
    clip = min(demo_root.rglob("*.mp4"))
    command = [sys.executable, "-c", SMALL_DEVICE, "predict", tmp_path / "export", clip]
    subprocess.run([*command, *["--text", "i am glad"] * ("text" in models)], check=True)

    api.adapt(run.folder, tmp_path / "adapted", study("dataset.takes=2", audio="unused"))
    assert "audio" in load_model(tmp_path / "adapted").predict(FileRecording(clip, (clip,))).branches


def test_a_sweep_over_layers_runs_the_encoder_once(study, tiny_model, monkeypatch):
    first = api.simulate(study("audio.layers=1", audio=tiny_model("hubert")))
    monkeypatch.setattr(Encoder, "forward", None)
    second = api.simulate(study("audio.layers=[2,3]", audio=tiny_model("hubert")))
    assert not np.allclose(probabilities(first), probabilities(second), atol=1e-2)
    small, large = ((run.folder / "model/audio-encoder.safetensors").stat().st_size for run in (first, second))
    assert small < large


@pytest.mark.parametrize("tune", ["top", "lora"])
def test_tuning_starts_from_the_closed_form_and_lowers_the_loss(study, tiny_model, tune):
    def run(*overrides):
        return api.simulate(study("audio.layers=[1,3]", *overrides, audio=tiny_model("wav2vec2")))

    still = run(f"audio.tune={tune}", "audio.lr=1e-12", "federation.rounds=1")
    tuned, solved = (load_tensors(r.folder / "model/audio-0.safetensors")[0]["head.weight"] for r in (still, run()))
    assert np.linalg.norm(tuned - solved) < 0.02 * np.linalg.norm(solved)
    plainly, masked = (run(f"audio.tune={tune}", "federation.rounds=3", f"privacy={p}") for p in ("none", "secagg"))
    losses = plainly.rounds.groupby("round")["loss"].mean()
    assert losses[3] < losses[1]
    np.testing.assert_allclose(probabilities(masked), probabilities(plainly), atol=0.02)


@pytest.mark.parametrize("tune", ["none", "lora"])
def test_it_trains_under_differential_privacy(study, tiny_model, tune):
    overrides = [f"audio.tune={tune}", "privacy=dp", "federation.rounds=2", "privacy.head_rounds=2"]
    run = api.simulate(study(*overrides, audio=tiny_model("wav2vec2")))
    assert run.rounds["round"].max() == 2
    assert np.isfinite(probabilities(run)).all()


def test_a_site_takes_only_the_models_that_it_allows(study):
    settings = plain(
        study("audio.tune=lora", audio="microsoft/wavlm-large", text="sentence-transformers/all-MiniLM-L6-v2")
    )
    branches = {name: settings[name] for name in ("audio", "text")}
    with pytest.raises(Declined, match=r"audio\.weights='microsoft/wavlm-large'"):
        vet(branches, Study, allowed=())
    vet(branches, Study, allowed=["microsoft/wavlm-large"])
    branches["text"]["saved"] = {"modality": "text", "config": '{"model_type": "bert"}'}
    with pytest.raises(Declined, match=r"text\.saved\.config"):
        vet(branches, Study, allowed=["microsoft/wavlm-large"])
