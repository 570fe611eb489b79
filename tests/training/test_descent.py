import copy
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

from fl_aver.branches.audio_cnn import AudioCnn
from fl_aver.corpus.utterance import Utterance
from fl_aver.models.network import Network
from fl_aver.settings import settings
from fl_aver.training import batches
from fl_aver.training.examples import Examples
from fl_aver.training.loop import Learner
from tests.gpu import DEVICES, needs_gpu

CLASSES = ("a", "b", "c")


class Small(Network):
    def __init__(self, dropout, static):
        super().__init__()
        self.static = static
        self.body = nn.Sequential(nn.Linear(8, 64, bias=False), nn.BatchNorm1d(64), nn.Tanh(), nn.Dropout(dropout))
        self.unused = nn.Linear(1, 1)
        self.head = nn.Linear(64, len(CLASSES))

    def embed(self, windows):
        if not self.static:
            assert windows.isfinite().all()  # Reading a value is what a CUDA graph cannot record.
        return self.body(windows)


@settings
class SmallBranch(AudioCnn):
    dropout: float = 0.0
    static: bool = True

    def network(self, classes, pretrained=True):
        return Small(self.dropout, self.static)


def examples_of(windows):
    windows.flags.writeable = False
    takes = [Utterance(id=str(i), speaker="s", emotion=CLASSES[i % 3]) for i in range(len(windows))]
    return Examples(takes, list(windows[:, None]), CLASSES)


def vectors(seed=0, count=70):
    return examples_of(np.random.default_rng(seed).normal(size=(count, 8)).astype(np.float32))


def same_bits(first, second):
    return all(np.array_equal(first[name], second[name]) for name in first)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("hook", [None, "correction", "penalty"])
@pytest.mark.parametrize("optimizer", ["adam", "adamw", "nadam", "sgd"])
def test_steps_are_those_of_pytorchs_optimisers(optimizer, hook, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
    branch, examples = SmallBranch(optimizer=optimizer, lr=0.01, weight_decay=0.1, batch_size=16), vectors()
    learner = Learner(branch, 3, seed=0, threads=1, device=device)
    network = copy.deepcopy(learner.network).cpu()
    start = {name: p.detach().to(device, copy=True) for name, p in network.named_parameters() if "unused" not in name}
    pulls = {
        "correction": lambda name, parameter, gradient: gradient + 5 * (parameter - start[name]),
        "penalty": lambda parameters: 2.5 * sum((parameters[name] - start[name]).square().sum() for name in start),
    }
    hooks, proximal = ({hook: pulls[hook]}, 5) if hook else ({}, 0)
    learner.descend({}, vectors(1), 1, seed=9, **hooks)  # Must leave nothing behind.
    weights, loss = learner.descend({}, examples, 1, seed=4, **hooks)

    kind = getattr(torch.optim, {"adam": "Adam", "adamw": "AdamW", "nadam": "NAdam", "sgd": "SGD"}[optimizer])
    extra = {"decoupled_weight_decay": True} if optimizer == "nadam" else {}
    stock, total = kind(network.parameters(), lr=0.01, weight_decay=0.1, **extra), 0
    anchors = [(p, p.detach().clone()) for name, p in network.named_parameters() if "unused" not in name]
    for rows in np.split(np.random.default_rng(4).permutation(70), range(16, 70, 16)):
        batch = network.loss(network(torch.tensor(examples.take(rows))), torch.tensor(examples.labels[rows]))
        stock.zero_grad()
        (batch + proximal / 2 * sum((p - anchor).square().sum() for p, anchor in anchors)).backward()
        stock.step()
        total += batch.item() * len(rows)

    assert loss == pytest.approx(total / 70, rel=1e-4)
    for name, expected in network.state_dict().items():
        moved = np.linalg.norm(expected.numpy() - learner.initial[name])
        assert np.linalg.norm(weights[name] - expected.numpy()) <= 1e-3 * moved, name


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("static", [True, False])
def test_dropout_follows_the_seed_whatever_other_threads_do(static, device):
    def train(seed):
        learner = Learner(SmallBranch(dropout=0.5, static=static, batch_size=4), 3, seed=0, threads=1, device=device)
        return learner.descend({}, vectors(), 4, seed)[0]

    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(train, range(3)))
    assert all(same_bits(weights, train(seed)) for seed, weights in enumerate(together))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("static", [True, False])
def test_each_step_and_seed_has_a_dropout_mask_of_its_own(static, device):
    # One batch that no step learns from, so only the masks can change the loss.
    branch = SmallBranch(dropout=0.5, static=static, optimizer="sgd", lr=1e-30, batch_size=3)
    learner, examples = Learner(branch, 3, 0, 1, device), examples_of(np.ones((3, 8), np.float32))
    examples.labels[:] = 0
    weights = {"body.1.bias": np.ones(64, np.float32)}
    losses = [learner.descend(weights, examples, epochs, seed)[1] for epochs, seed in [(1, 0), (2, 0), (1, 50)]]
    assert len(set(np.round(losses, 5))) == 3


@pytest.mark.parametrize("piece_bytes", [1, 1100, 1 << 20])
@pytest.mark.parametrize("device", ["cpu:0", pytest.param("cuda", marks=needs_gpu)])
def test_features_that_do_not_fit_on_a_gpu_come_in_pieces_of_whole_batches(device, piece_bytes, monkeypatch):
    monkeypatch.setattr(batches, "_on_card", lambda *_: None)
    monkeypatch.setattr(batches, "PIECE_BYTES", piece_bytes)
    examples, order = vectors(), np.random.default_rng(0).permutation(70)
    found, expected = (list(batches.batches(examples, order, 16, each)) for each in (device, "cpu"))
    torch.testing.assert_close(found, expected, rtol=0, atol=0, check_device=False)
    assert max(windows.untyped_storage().nbytes() for windows, _ in found) <= max(piece_bytes, expected[0][0].nbytes)


@needs_gpu
def test_a_cuda_graph_outlives_more_recordings_than_there_are_streams():
    examples = examples_of(np.random.default_rng(0).random((64, 8), np.float32))
    kept, other = (Learner(SmallBranch(), 3, seed=0, threads=1, device="cuda") for _ in range(2))
    before = kept.descend({}, examples, 1, seed=1)[0]
    for number in range(70):
        other.descend({}, examples, 1, seed=1, lr_scale=1 / (number + 1))
        assert other._graphed._stream != kept._graphed._stream
    torch.cuda.empty_cache()
    assert same_bits(kept.descend({}, examples, 1, seed=1)[0], before)


@needs_gpu
def test_the_audio_network_on_a_gpu_repeats_itself_and_agrees_with_the_cpu(monkeypatch):
    examples = examples_of(np.random.default_rng(0).integers(256, size=(70, 128, 170), dtype=np.uint8))

    def train(_):
        return Learner(AudioCnn(lr=1e-4), 3, seed=0, threads=1, device="cuda").descend({}, examples, 2, seed=1)[0]

    with ThreadPoolExecutor(3) as pool:
        runs = list(pool.map(train, range(3)))
    monkeypatch.setattr(batches, "RESIDENT_SHARE", 0)
    streamed = train(0)
    assert all(same_bits(streamed, weights) for weights in runs)
    on_gpu, on_cpu = (Learner(AudioCnn(), 3, 0, 1, device).scores(streamed, examples) for device in ("cuda", "cpu"))
    # TF32 would be off by 1e-4 or more.
    assert np.linalg.norm(on_gpu - on_cpu) < 1e-5 * np.linalg.norm(on_cpu)


@needs_gpu
def test_graphs_for_many_sizes_of_batch_share_a_gpu_without_changing_each_other():
    def learner():
        return Learner(SmallBranch(dropout=0.5, batch_size=16), 3, seed=0, threads=1, device="cuda")

    shared, counts = learner(), (70, 5, 32, 41, 70, 5)
    for count in counts:
        found, expected = (each.descend({}, vectors(count=count), 2, seed=1)[0] for each in (shared, learner()))
        assert same_bits(found, expected)


@pytest.mark.parametrize("static", [True, False])
def test_the_callers_generator_and_switches_are_left_as_they_were(static):
    torch.manual_seed(123)
    before = torch.get_rng_state()
    learner = Learner(SmallBranch(dropout=0.5, static=static), 3, seed=0, threads=1, device="cpu")
    learner.scores(learner.descend({}, vectors(), 1, seed=1)[0], vectors())
    assert torch.equal(torch.get_rng_state(), before)
    assert not torch.backends.cudnn.deterministic
    assert torch.backends.cuda.mem_efficient_sdp_enabled()
