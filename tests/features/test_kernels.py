import pytest
import torch
from torch import nn

from fl_aver.features.kernels import FusedConvolutions, Int8Linear


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        yield


@pytest.mark.parametrize("rows", [1, 7])
def test_the_largest_inputs_and_weights_do_not_overflow(rows):
    layer = nn.Linear(64, 40, bias=False)
    layer.weight.copy_(torch.randn(40, 64) ** 3)
    layer.weight[:4] = torch.tensor([[1.0, 1, 1, 1], [-1, -1, -1, -1], [1, -1, 1, -1], [0, 0, 0, 0]]).repeat(1, 16)
    quantised = Int8Linear(layer)
    # One input at a time cannot overflow, and shows the weights as they were rounded.
    rounded = quantised(torch.eye(64)[None])[0]
    assert (rounded - layer.weight.T).norm() < 0.03 * layer.weight.norm()
    largest = torch.ones(1, rows, 64)
    torch.testing.assert_close(quantised(largest), largest @ rounded, atol=1e-3, rtol=1e-4)


def test_a_window_does_not_depend_on_the_others_in_its_batch():
    quantised, batch = Int8Linear(nn.Linear(64, 40)), torch.randn(2, 5, 64)
    batch[1] *= 100
    assert torch.equal(quantised(batch)[:1], quantised(batch[:1]))


@pytest.mark.parametrize("layer", [nn.BatchNorm2d(3), nn.Conv2d(3, 3, 3, padding=1, padding_mode="reflect")])
def test_a_layer_without_a_kernel_is_refused(layer):
    with pytest.raises(TypeError, match="no kernel"):
        FusedConvolutions(nn.Sequential(layer), (3, None, None))
