import re
import sys

import numpy as np
import pytest
import torch

from fl_aver.models.audio_cnn import AudioCnnNetwork
from fl_aver.models.frame_head import FrameHead
from fl_aver.overrides import load_study
from fl_aver.study.run import run_study
from fl_aver.tensors import load_tensors
from fl_aver.training.loop import learner_for
from fl_aver.training.plan import Training
from scripts.benchmark import AUDIO_ONLY, SMALL
from scripts.benchmarking import contenders, plain
from scripts.benchmarking.job import Job
from scripts.benchmarking.small_branch import SmallNetwork
from scripts.benchmarking.timing import Measurement, measure, race


@pytest.mark.parametrize(
    ("ours", "theirs", "shape"),
    [
        (AudioCnnNetwork, "audio_cnn", (128, 170)),
        (FrameHead, "video_head", (1280, 7, 7)),
        (SmallNetwork, "small", (128,)),
    ],
)
@torch.no_grad()
def test_the_peers_train_the_same_networks(ours, theirs, shape):
    torch.manual_seed(0)
    own, peer, windows = ours(6).eval(), plain.NETWORKS[theirs](6).eval(), torch.rand(5, *shape) * 255
    peer.load_state_dict(dict(zip(peer.state_dict(), own.state_dict().values(), strict=True)))
    torch.testing.assert_close(peer(windows), own(windows), atol=1e-4, rtol=1e-4)


def test_a_plain_loop_that_starts_alike_and_draws_the_same_clients_ends_with_the_same_weights(tiny_overrides, tmp_path):
    # One batch holds all that a client has, so the order of its windows cannot matter.
    job = ("partition=iid", "federation.clients=6", "federation.fraction=0.5", "federation.rounds=5")
    overrides = tiny_overrides(*AUDIO_ONLY, *SMALL, *job, "audio.batch_size=999", "split.validation=0")
    run = run_study(study := load_study(overrides))
    job = contenders.export(overrides, study.cache_dir, tmp_path / "job")
    fixed = {"seed": 0, "fold": 0, "rounds": 1, "local_epochs": 1, "threads": 1}
    training = Training(name="audio", branch=study.audio, classes=tuple(map(str, range(job.classes))), **fixed)
    initial, network = learner_for(training, "cpu").initial, plain.new_network(job)
    network.load_state_dict(dict(zip(network.state_dict(), map(torch.tensor, initial.values()), strict=True)))
    for _, drawn in run.rounds.groupby("round"):
        plain.federated_round(job, network, [plain.loader(job, int(name) - 1) for name in drawn["client"]])
    ours = load_tensors(study.output_dir / "model" / "audio-0.safetensors")[0]
    for name, theirs in zip(initial, network.state_dict().values(), strict=True):
        np.testing.assert_allclose(ours[name], theirs, atol=1e-5)
        assert np.abs(ours[name] - initial[name]).max() > 1e-3


def test_a_peer_gets_each_clients_own_windows(tmp_path):
    job = Job(str(tmp_path), classes=2, clients=2, fraction=1, rounds=1, branches={})
    job.store("audio", "train", [(0, 1, np.array([1, 2])), (1, 0, np.array([3])), (1, 1, np.array([4, 5]))])
    assert [part.tolist() for part in job.load("audio", "train", 1)] == [[3, 4, 5], [0, 1, 1], [1, 2, 2]]


def test_a_peer_is_compared_at_its_fastest_setting(capsys):
    def taking(*seconds):
        return (Measurement(each, 0, 0, {}) for each in seconds).__next__

    race(taking(1, 2), {"peer": {"slow": taking(9), "fast": taking(3, 8)}}, repeats=2)
    assert "peer / fl-aver: 3.50x (3.00 to 4.00, n=2)" in capsys.readouterr().out


def test_a_ratio_is_split_between_the_framework_and_the_layers(capsys):
    def taking(seconds, with_our_layers=None):
        return lambda our_layers=False: Measurement(with_our_layers if our_layers else seconds, 0, 0, {})

    race(taking(2), {"peer": {"slow": taking(20, 10), "fast": taking(12, 3)}}, repeats=1, lend_layers=True)
    assert re.search(r"fl-aver: 6.00x .*; framework 1.50x .*; layers 4.00x", capsys.readouterr().out)


@pytest.mark.parametrize(("native", "dtype"), [(True, torch.bfloat16), (False, torch.float32)])
def test_a_peer_trains_on_channels_last_maps_in_the_processors_best_precision(monkeypatch, native, dtype):
    monkeypatch.setattr(plain, "offers_bfloat16", lambda: native)
    job, seen = Job("", 6, clients=1, fraction=1, rounds=1, branches={"audio": {"network": "audio_cnn"}}), []
    network = plain.new_network(job)
    for layer in network:
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_hook(lambda _layer, _inputs, maps: seen.append((maps.stride(1), maps.dtype)))
    plain.training_loss(job, network, torch.zeros(2, 128, 170), torch.arange(2))
    assert seen == [(1, dtype)] * 4


def test_contenders_do_not_call_home_and_a_failed_one_gives_no_time():
    code = "import os; print('accuracy', os.environ['FLWR_TELEMETRY_ENABLED'])"
    assert measure([sys.executable, "-c", code]).figures == {"accuracy": 0}
    with pytest.raises(SystemExit, match="ZeroDivisionError"):
        measure([sys.executable, "-c", "1 / 0"])
