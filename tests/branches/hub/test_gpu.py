import numpy as np
import pytest

from fl_aver.corpus.utterance import Utterance
from fl_aver.features.gpu_encoding import GpuEncoder
from fl_aver.training.examples import Examples
from fl_aver.training.loop import Learner
from tests.gpu import assert_batches_change_nothing, needs_gpu

pytestmark = needs_gpu
FAMILIES = ["wav2vec2", "hubert", "wavlm", "whisper", "bert", "roberta", "vit", "dinov2", "resnet", "test_resnet"]


def windows_for(front_end):
    random, sizes = np.random.default_rng(0), (3, 5, 3, 3, 4, 3, 5, 3)
    if front_end.modality == "audio":
        # Seconds, since attention splits its work only over long windows.
        return [front_end.prepared(random.normal(0, 0.1, 16000 * size).astype(np.float32)) for size in sizes]
    if front_end.modality == "video":
        return [random.integers(256, size=(size, 128, 128, 3), dtype=np.uint8) for size in sizes]
    return [random.integers(2, 12, size) for size in sizes]


@pytest.mark.parametrize("tune", ["none", "top"])
@pytest.mark.parametrize("family", FAMILIES)
def test_features_are_those_of_the_cpu(branch_of, family, tune):
    front_end = branch_of(family, layers=[1, 3], tune=tune).front_end()
    assert_batches_change_nothing(front_end, front_end.encoder(), windows_for(front_end), "cuda")


@pytest.mark.parametrize("tune", ["top", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_fine_tuning_repeats_itself_and_agrees_with_the_cpu(branch_of, family, tune):
    branch = branch_of(family, layers=[1, 3], tune=tune, solver="descent", optimizer="sgd", lr=0.01, batch_size=3)
    front_end = branch.front_end()
    rows = GpuEncoder(front_end, front_end.encoder(), "cuda").encode(windows_for(front_end))
    takes = [Utterance(id=str(n), speaker="s", emotion="ab"[n % 2]) for n in range(len(rows))]
    examples = Examples(takes, [row[None] for row in rows], "ab")

    def changes(device):
        learner = Learner(branch, 2, seed=0, threads=1, device=device)
        weights = learner.descend({}, examples, 2, seed=1)[0]
        return np.concatenate([(weights[n] - learner.initial[n]).ravel() for n in weights if n.startswith("trunk.")])

    found, expected = changes("cuda"), changes("cpu")
    np.testing.assert_array_equal(changes("cuda"), found)
    assert np.linalg.norm(found - expected) < 0.02 * np.linalg.norm(expected)
