"""The batching is also tested with the CPU in the GPU's place."""

import numpy as np
import pytest
import torch

from fl_aver.branches.face import Face
from fl_aver.branches.minilm import MiniLm
from fl_aver.branches.mobilenet import MobileNet
from fl_aver.branches.whisper import Whisper
from fl_aver.corpus.utterance import Utterance
from fl_aver.features import gpu_encoding
from fl_aver.features.cache import FeatureCache
from fl_aver.features.front_end import BrokenMedia
from fl_aver.features.gpu_encoding import GpuEncoder, uncoded
from fl_aver.features.shards import Extracted
from tests.gpu import DEVICES, assert_batches_change_nothing

RANDOM = np.random.default_rng(0)
WHISPER = Whisper(size="tiny", layers=2).front_end()


def spectrograms(*lengths):
    return [RANDOM.normal(size=(80, frames)).astype(np.float32) for frames in lengths]


def pictures(*shapes):
    return [RANDOM.integers(256, size=shape, dtype=np.uint8) for shape in shapes]


CASES = {
    "whisper": (WHISPER, spectrograms(1, 2, 99, 100, 101, 150, *range(10, 40))),
    "face": (Face().front_end(), pictures(*[(frames, 128, 128, 3) for frames in (1, 2, 1, 1, 1, 1)])),
    "mobilenet": (MobileNet().front_end(), pictures(*[(32, 32, 3)] * 35)),
    "minilm": (MiniLm().front_end(), [RANDOM.integers(1000, size=3 + n % 2) for n in range(36)]),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_a_window_has_the_features_that_it_has_alone_whatever_shares_its_batch(name, device):
    front_end, windows = CASES[name]
    torch.manual_seed(0)
    encoder = front_end.encoder(pretrained=False)
    # With its own first weights, MobileNet would let the picture fade away.
    for layer in encoder.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, a=0.6)
    assert_batches_change_nothing(front_end, encoder, windows, device)


def test_each_take_gets_its_own_windows_back_in_order(monkeypatch):
    monkeypatch.setattr(gpu_encoding, "_GATHERED", 3)
    encoder = GpuEncoder(WHISPER, WHISPER.encoder(pretrained=False), "cpu")
    cut = [spectrograms(5, 120), spectrograms(7, 7), spectrograms(9)]
    outcomes = [Extracted(str(n), uncoded(w[None] for w in windows), copies=n) for n, windows in enumerate(cut)]
    outcomes[1:1] = [BrokenMedia("cut short"), Extracted("silent", None, reason="silence")]
    takes = [Utterance(id=str(n), speaker="s", emotion="anger") for n in range(5)]

    returned, found = zip(*encoder.completed(zip(takes, outcomes, strict=True)), strict=True)

    assert list(returned) == takes
    assert list(found[1:3]) == outcomes[1:3]
    for copies, (outcome, windows) in enumerate(zip([found[0], *found[3:]], cut, strict=True)):
        assert outcome.copies == copies
        np.testing.assert_array_equal(outcome.windows, encoder.encode(windows))


def test_features_of_a_gpu_are_cached_apart_unless_the_cpu_makes_them(tmp_path, tiny_study, monkeypatch):
    monkeypatch.setattr(type(WHISPER), "weights_digest", lambda _: "none")
    for front_end, keys in ((WHISPER, 2), (tiny_study().audio.front_end(), 1)):
        assert len({FeatureCache(front_end, tmp_path, device=device).key for device in ("cpu", "cuda")}) == keys
