import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest

from fl_aver.api import simulate
from fl_aver.errors import UserError
from fl_aver.study import notices
from fl_aver.study.run import run_study
from tests.clips import write_media, write_sound
from tests.tiny import WITH_VIDEO


def probabilities(run, arm, branch):
    return run.predictions.query("arm == @arm and branch == @branch").filter(regex="^p_").to_numpy()


def test_the_run_folder_is_as_documented(tiny_study):
    run = run_study(tiny_study(*WITH_VIDEO, "fusion.weights.audio=1.5", "seeds=[0,1]", "split.folds=2"))
    table = pd.read_csv(run.folder / "predictions.csv")
    assert list(table)[:8] == ["seed", "fold", "arm", "client", "speaker", "utterance", "label", "branch"]
    assert list(table)[8:] == ["p_anger", "p_happiness", "p_sadness"]
    # Two folds test every take once.
    assert set(table.groupby(["seed", "arm", "branch"]).utterance.agg(["size", "nunique"]).stack()) == {45}
    audio, video, fused = (probabilities(run, "federated", branch) for branch in ("audio", "video", "fused"))
    np.testing.assert_allclose(fused, 0.75 * audio + 0.25 * video)

    table["right"] = table.filter(regex="^p_").idxmax(axis=1) == "p_" + table.label
    accuracy = table.groupby(["arm", "branch", "seed", "client"]).right.mean().groupby(["arm", "branch"]).mean()
    scores = json.loads((run.folder / "summary.json").read_text())["scores"]
    assert {(s["arm"], s["branch"]): s["accuracy"] for s in scores} == pytest.approx(accuracy.to_dict())
    assert {path.suffix for path in (run.folder / "model").iterdir()} == {".json", ".safetensors"}


def test_one_seed_gives_the_same_bits_twice_and_another_seed_does_not(tiny_study, tmp_path):
    def files(seed, cache):
        folder = run_study(tiny_study(f"seeds=[{seed}]", f"cache_dir={tmp_path}/{cache}")).folder
        return [(folder / name).read_bytes() for name in ("predictions.csv", "model/audio-0.safetensors")]

    first = files(0, "a")
    assert first == files(0, "b")
    assert first[1] != files(1, "a")[1]


def test_random_labels_score_at_chance_and_true_ones_above(tiny_study, tmp_path):
    """Each take has its own pitch in all its windows, so windows on both sides of a split would give it away."""
    random = np.random.default_rng(0)
    pitches = np.linspace(300, 7000, 120)
    for labels, root in ((random.permutation(120) % 2, "random"), (np.arange(120) // 60, "true")):
        for number, (pitch, label) in enumerate(zip(pitches, labels, strict=True)):
            write_sound(tmp_path / f"{root}/s{number % 3}/{'ab'[label]}/{number}.wav", 2, pitch)
    scores = {}
    for root in ("random", "true"):
        settings = ("dataset=folder", f"dataset.root={tmp_path / root}", "split.folds=3", "federation.rounds=6")
        run = run_study(tiny_study(*settings, "arms=[federated]", "audio.batch_size=16"))
        scores[root] = run.scores.query("branch == 'fused'").uar.item()
    # Three standard errors of 120 coin flips.
    assert scores["random"] == pytest.approx(0.5, abs=0.137)
    assert scores["true"] > 0.8


def test_with_one_client_federation_changes_nothing(tiny_study):
    run = run_study(tiny_study("federation.clients=1"))
    np.testing.assert_allclose(
        probabilities(run, "federated", "audio"), probabilities(run, "local", "audio"), atol=1e-2
    )


@pytest.mark.parametrize("mode", ["frozen", "federated"])
def test_a_frozen_video_branch_sends_nothing(tiny_study, mode):
    run = run_study(tiny_study(*WITH_VIDEO, f"video.mode={mode}"))
    sent = run.rounds.groupby(["arm", "branch"]).bytes_sent.sum()
    assert set(sent[sent > 0].index) == {("federated", "audio"), *[("federated", "video")] * (mode == "federated")}
    same = np.array_equal(probabilities(run, "federated", "video"), probabilities(run, "local", "video"))
    assert same == (mode == "frozen")


def test_strangers_are_the_same_for_every_client(tiny_study):
    run = run_study(tiny_study("split=speaker_independent", "split.folds=3", "partition=per_speaker"))
    assert set(run.predictions.groupby("fold").speaker.nunique()) == {1}
    assert set(run.predictions.groupby(["fold", "arm", "branch", "utterance"]).size()) == {2}
    assert (run.predictions.client != run.predictions.speaker).all()


def test_a_client_without_video_trains_the_rest(tiny_study):
    run = run_study(tiny_study(*WITH_VIDEO, "video.mode=federated", "conditions.lacking_clients=1"))
    assert set(run.predictions.query("branch == 'video'").client) == {"2", "3"}
    own = run.predictions.query("client == '1'").groupby("branch")
    np.testing.assert_allclose(*(own.get_group(branch).filter(regex="^p_") for branch in ("audio", "fused")))


@pytest.mark.parametrize(
    "settings",
    [
        ("conditions.faulty_clients=4",),
        ("conditions.lacking_clients=4", "partition=per_speaker", "federation.clients=9"),
        ("strategy=krum", "strategy.keep=3", "federation.fraction=0.7"),
    ],
)
def test_a_count_above_the_clients_runs_with_a_caveat(tiny_study, settings):
    run = run_study(tiny_study("arms=[federated]", *settings))
    assert re.search(r"=\d is more than the [23] client", run.protocol["caveats"][-1])


def test_a_setting_without_effect_is_named_once(tiny_study, capsys):
    run_study(tiny_study(*WITH_VIDEO, "video.trainable_blocks=2", "arms=[centralized]", "seeds=[0,1]"))
    assert capsys.readouterr().err.count("video.trainable_blocks has no effect") == 1


def test_large_tables_are_announced_before_training(tiny_study, monkeypatch, capsys):
    monkeypatch.setattr(notices, "_ROWS_WORTH_A_NOTICE", 1)
    monkeypatch.setattr(notices, "_GB_PER_ROW", 1)
    run = run_study(tiny_study("split=speaker_independent", "federation.clients=2"))
    rows = len(run.predictions) + len(run.validation)
    assert f"need about {rows} GB" in capsys.readouterr().err.partition("Training")[0]


@pytest.fixture
def sounds(tmp_path):
    for number in range(24):
        write_sound(tmp_path / f"corpus/s{number % 3}/{'ab'[number % 2]}/{number}.wav", 0.5, 200 + 50 * number)
    return tmp_path / "corpus"


def test_broken_files_are_set_aside_and_counted(tiny_study, sounds):
    (sounds / "s0/a/broken.wav").write_bytes(b"RIFF not really")
    write_media(sounds / "s0/a/silent.wav", np.zeros(8000, np.float32))
    write_sound(sounds / "s1/rare/only.wav", 0.2, 3000)
    run = run_study(tiny_study("dataset=folder", f"dataset.root={sounds}", *WITH_VIDEO))
    assert sorted(skipped["path"].rpartition("/")[2] for skipped in run.summary["skipped"]) == [
        "broken.wav",
        "silent.wav",
    ]
    assert all(skipped["reason"] for skipped in run.summary["skipped"])
    assert run.summary["protocol"]["utterances"] == 25
    assert set(run.predictions.branch) == {"audio", "fused"}


@pytest.mark.parametrize(
    "settings",
    [("split.folds=2",), ("split=speaker_independent", "split.test_speakers=[[s1],[s2]]", "federation.clients=2")],
)
def test_a_class_of_one_take_and_a_client_that_lacks_an_emotion(tiny_study, sounds, settings):
    shutil.rmtree(sounds / "s0/a")
    write_sound(sounds / "s1/rare/only.wav", 0.5, 3000)
    run = simulate(tiny_study("dataset=folder", f"dataset.root={sounds}", *settings))
    assert run.classes == ["a", "b", "rare"]
    np.testing.assert_allclose(run.predictions.filter(regex="^p_").sum(axis=1), 1, rtol=1e-5)
    # An emotion that a client is not tested on does not count as missed.
    fused = run.predictions.query("arm == 'federated' and branch == 'fused'")
    right = fused.filter(regex="^p_").idxmax(axis=1) == "p_" + fused.label
    recalls = right.groupby([fused.client, fused.label]).mean()
    assert run.score("federated") == pytest.approx(recalls.groupby("client").mean().mean())


def test_a_corpus_with_no_readable_file_is_an_error(tiny_study, sounds):
    for number, path in enumerate(sounds.rglob("*.wav")):
        path.write_bytes(b"junk %d" % number)
    with pytest.raises(UserError, match="None of the 24 utterances can be used"):
        run_study(tiny_study("dataset=folder", f"dataset.root={sounds}"))


@pytest.mark.parametrize("arm", ["local", "federated"])
def test_a_training_that_diverges_names_the_learning_rate(tiny_study, arm):
    with pytest.raises(UserError, match=r"audio\.lr|learning rate"):
        run_study(tiny_study("audio.lr=1e30", "audio.optimizer=sgd", f"arms=[{arm}]"))


def test_neither_another_run_nor_a_users_files_are_overwritten(tiny_study, tmp_path):
    same = f"output_dir={tmp_path}/out"
    before = (run_study(tiny_study(same)).folder / "predictions.csv").read_bytes()
    with pytest.raises(UserError, match=r"another config \(it differs in voting\)"):
        run_study(tiny_study(same, "voting=max"))
    (tmp_path / "out/model/notes.txt").touch()
    (tmp_path / "out/summary.json").unlink()
    assert (run_study(tiny_study(same)).folder / "predictions.csv").read_bytes() == before
    assert (tmp_path / "out/model/notes.txt").exists()

    with pytest.raises(UserError, match="speakers"):
        run_study(tiny_study(f"output_dir={tmp_path}/mine", "federation.clients=50"))
    (tmp_path / "mine/model").mkdir()
    with pytest.raises(UserError, match="already holds model"):
        run_study(tiny_study(f"output_dir={tmp_path}/mine"))
