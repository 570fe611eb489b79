import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from fl_aver import api
from fl_aver.branches.whisper import Whisper
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.gpu_array import GpuArray
from fl_aver.settings import settings
from fl_aver.training.loop import Learner, _gpu_arrays
from tests.gpu import DEVICES, needs_gpu
from tests.tiny import TinyAudio


@settings
class OwnMean(Strategy):
    def aggregate(self, server, updates):
        updates = list(updates)
        arrays = [*server.parameters.values(), *(array for update in updates for array in update.change.values())]
        assert {type(array) for array in arrays} == {np.ndarray}
        return super().aggregate(server, updates)


@settings
class StaticAudio(TinyAudio):
    """Without dropout, whose masks differ from device to device."""

    def network(self, classes, pretrained=True):
        network = super().network(classes)
        network.static, network.body = True, network.body[:-1]
        return network


def probabilities(study):
    rows = api.simulate(study).predictions.sort_values(["arm", "client", "branch", "utterance"])
    return rows.filter(like="p_").to_numpy()


@needs_gpu
def test_averaging_on_the_gpu_gives_the_bits_of_averaging_on_the_host(tiny_study):
    cnn = ("audio=cnn", "device=cuda", "federation.rounds=3", "arms=[federated]")
    on_host = probabilities(tiny_study(*cnn, f"strategy._target_={__name__}.OwnMean"))
    np.testing.assert_array_equal(probabilities(tiny_study(*cnn)), on_host)


@pytest.mark.parametrize("device", DEVICES)
def test_more_rounds_copy_no_more_weights_to_the_host(tiny_study, monkeypatch, device):
    copies, to_host, descend, load = [], GpuArray.__array__, Learner.descend, Learner._load

    def descend_as_a_gpu(*arguments):
        weights, loss = descend(*arguments)
        return _gpu_arrays({name: torch.tensor(a) for name, a in weights.items()}) if arguments[-1] else weights, loss

    def load_as_a_gpu(learner, weights, training=False):
        load(learner, {n: a.tensor.numpy() if isinstance(a, GpuArray) else a for n, a in weights.items()}, training)

    def count(rounds):
        copies.clear()
        api.simulate(tiny_study(f"device={device}", f"federation.rounds={rounds}"))
        return len(copies)

    if device == "cpu":
        monkeypatch.setattr(Learner, "descend", descend_as_a_gpu)
        monkeypatch.setattr(Learner, "_load", load_as_a_gpu)
    monkeypatch.setattr(GpuArray, "__array__", lambda *args, **kw: copies.append(1) or to_host(*args, **kw))
    monkeypatch.setattr("fl_aver.training.rounds.CHECKPOINT_SECONDS", 1e6)
    assert count(2) == count(5) > 0


@needs_gpu
@pytest.mark.parametrize(
    "choice",
    [
        "strategy=fedprox",
        "strategy=scaffold",
        "strategy=fedadam",
        "federation.upload=int8",
        "personalisation.private=[normalisation]",
        "privacy=secagg",
        "stopping.rule=validation_loss",
    ],
)
def test_a_study_repeats_itself_and_agrees_with_the_cpu(tiny_study, tmp_path, choice):
    def on(device, cache):
        own = (f"audio._target_={__name__}.StaticAudio", "audio.optimizer=sgd", "audio.precision=float32")
        return probabilities(tiny_study(choice, *own, f"device={device}", f"cache_dir={tmp_path / cache}"))

    found = on("cuda", "first")
    np.testing.assert_array_equal(on("cuda", "second"), found)
    np.testing.assert_allclose(found, on("cpu", "first"), atol=2e-3)


@needs_gpu
def test_a_closed_form_head_on_an_encoder_agrees_with_the_cpu(tiny_study, tmp_path):
    torch.manual_seed(0)
    state = Whisper(size="tiny", layers=2).front_end().encoder(pretrained=False).state_dict()
    save_file({f"model.encoder.{name}": value for name, value in state.items()}, file := tmp_path / "w.safetensors")
    whisper = ("audio=whisper", "audio.size=tiny", "audio.layers=2", f"audio.weights={file}", "audio.precision=float32")
    on_gpu, on_cpu = (probabilities(tiny_study(*whisper, f"device={device}")) for device in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu, on_cpu, atol=2e-3)


@needs_gpu
def test_a_study_under_differential_privacy_gives_probabilities(tiny_study):
    found = probabilities(tiny_study("audio=cnn", "privacy=dp_4", "arms=[federated]", "device=cuda"))
    np.testing.assert_allclose(found.sum(axis=1), 1, atol=1e-3)
