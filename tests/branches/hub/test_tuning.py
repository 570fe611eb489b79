import numpy as np
import pytest
import torch

from fl_aver.errors import UserError
from fl_aver.features.encoding import encode_with
from fl_aver.inference.probes import probes

FAMILIES = ["wav2vec2", "hubert", "wavlm", "whisper", "bert", "roberta", "vit", "dinov2", "resnet", "test_resnet"]


def rows_of(branch, batches):
    front_end = branch.front_end()
    return torch.tensor(front_end.windows(batches, encode_with(front_end.encoder()))).float()


@pytest.mark.parametrize("tune", ["top", "lora"])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_padded_batch_starts_as_each_window_alone_in_the_frozen_model(branch_of, family, tune):
    frozen, tuned = branch_of(family, layers=[1, 3]), branch_of(family, layers=[1, 3], tune=tune)
    batches = [batch for probe in probes()[:2] for batch in frozen.front_end().cut(probe)]
    if frozen.front_end().modality == "video":
        batches = [np.resize(batch, (1, 8, *batch.shape[2:])) for batch in batches]
    found, expected = tuned.network(2).train().trunk(rows_of(tuned, batches)), rows_of(frozen, batches)
    assert (found - expected).norm() < 2e-3 * expected.norm()


@pytest.mark.parametrize("reads", ["outputs", "units"])
@pytest.mark.parametrize("tune", ["top", "lora"])
def test_all_that_is_sent_of_the_layers_is_trained(branch_of, tune, reads):
    branch = branch_of("wavlm", layers=3, tune=tune, reads=reads)
    trunk = branch.network(2).trunk
    trunk(rows_of(branch, branch.front_end().cut(probes()[0]))).square().sum().backward()
    assert set(trunk.state_dict()) == {name for name, tensor in trunk.named_parameters() if tensor.grad is not None}
    assert {name.split(".")[1] for name in trunk.state_dict()} == {"0", "1"}
    assert all(("lora_B" in name) == (tune == "lora") for name in trunk.state_dict())


def test_the_mean_of_adapters_is_the_mean_of_their_effects(branch_of):
    def effect(seed, state):
        torch.manual_seed(seed)
        trunk = branch_of("bert", tune="lora").network(2).trunk
        trunk.load_state_dict(state)
        return trunk.layers[0].output.dense.get_delta_weight("default")

    zeros = branch_of("bert", tune="lora").network(2).trunk.state_dict()
    first, second = ({name: torch.randn_like(tensor) for name, tensor in zeros.items()} for _ in range(2))
    mean = {name: (first[name] + second[name]) / 2 for name in zeros}
    assert effect(0, mean).abs().max() > 0.1
    torch.testing.assert_close(effect(0, mean), (effect(1, first) + effect(2, second)) / 2)


def test_layers_that_need_more_than_their_input_are_refused(branch_of):
    with pytest.raises(UserError, match="cannot be fine-tuned"):
        branch_of("mpnet", tune="top").network(2)


def test_the_learning_rate_warms_up_and_falls(branch_of):
    shares = [branch_of("bert", tune="top").lr_share(number, 10) for number in range(1, 11)]
    assert shares[:2] == [0.5, 1]
    assert shares[1:] == sorted(shares[1:], reverse=True)
    assert 0 < shares[-1] < 0.05
    assert branch_of("bert", tune="top").lr_share(1, 1) == branch_of("bert").lr_share(9, 10) == 1
