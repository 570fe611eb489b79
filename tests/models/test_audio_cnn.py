import pytest
import torch
from torch import nn
from torch.nn import functional

from fl_aver.branches.audio_cnn import AudioCnn
from fl_aver.models.audio_cnn import AudioCnnNetwork
from fl_aver.models.fourier_conv import fourier_conv
from fl_aver.models.strided_conv import gathered_pooled_conv, pad_same
from tests.gpu import needs_gpu


def plain_scores(weights, windows):
    """The paper's table, layer by layer."""

    def conv(name, maps, padding):
        return torch.conv2d(functional.pad(maps, padding), weights[f"{name}.weight"], weights[f"{name}.bias"], 2).relu()

    maps = (windows[:, None].double() - 96) / 64
    maps = functional.max_pool2d(functional.pad(conv("conv1", maps, (2, 3, 2, 3)), (0, 1), value=-torch.inf), 2)
    maps = functional.avg_pool2d(conv("conv2", maps, (3, 3, 2, 3)), 2)
    maps = functional.avg_pool2d(conv("conv3", maps, (1, 1, 0, 1)), 2)
    maps = conv("conv4", maps, (1, 1, 0, 1))
    hidden = functional.linear(maps.flatten(1), weights["dense.weight"], weights["dense.bias"]).relu()
    return functional.linear(hidden, weights["head.weight"], weights["head.bias"])


def error(got, expected):
    return ((got - expected).norm() / expected.norm()).item()


@pytest.fixture
def network():
    torch.manual_seed(0)
    network = AudioCnnNetwork(6).eval()
    for name, parameter in network.named_parameters():
        if name.endswith("bias"):
            nn.init.normal_(parameter, std=0.05)
    return network


@pytest.fixture(params=["AVX2", "AVX512", "AVX512_BF16"])
def processor(request, monkeypatch):
    """Takes that processor's path. PyTorch emulates the instructions that this one lacks."""
    monkeypatch.setattr("fl_aver.models.audio_cnn.instruction_set", lambda: request.param)
    return request.param


def test_has_the_papers_parameters(network):
    assert sum(parameter.numel() for parameter in network.parameters()) == 6_103_046


# In float32 a few values near zero fall on the other side of a ReLU, which moves a gradient more than rounding does.
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 2e-3)])
@pytest.mark.parametrize(("processor", "batch"), [("AVX2", 1), ("AVX2", 5), ("AVX512", 5)], indirect=["processor"])
def test_scores_and_gradients_are_those_of_a_plain_float64_network(network, processor, batch, dtype, tolerance):
    windows = torch.randint(256, (batch, 128, 170), dtype=torch.uint8)
    windows[0, :, 100:] = 0  # Silence makes ties in the max pool.
    labels = torch.arange(batch) % 6
    weights = {name: value.double().requires_grad_() for name, value in network.state_dict().items()}
    expected = plain_scores(weights, windows)
    functional.cross_entropy(expected, labels).backward()

    scores = network.to(dtype)(windows)
    network.loss(scores, labels).backward()

    assert error(scores, expected) < tolerance / 100
    for name, parameter in network.named_parameters():
        assert error(parameter.grad, weights[name].grad) < tolerance, name


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_training_uses_bfloat16_only_where_it_is_native_and_allowed(network, processor, precision):
    trained = AudioCnn(precision=precision).network(6)
    trained.load_state_dict(network.state_dict())
    trained.dropout.p = 0
    windows, labels = torch.randint(256, (2, 128, 170), dtype=torch.uint8), torch.arange(2)
    scores, gradients = trained(windows), {}
    for each in (trained, network):
        gradients[each] = torch.autograd.grad(each.loss(each(windows), labels), list(each.parameters()))
    rounded = (processor, precision) == ("AVX512_BF16", "auto")
    assert scores.dtype == torch.float32
    assert 1e-4 < error(scores, network(windows)) < 0.02 if rounded else torch.equal(scores, network(windows))
    assert max(map(error, gradients[trained], gradients[network], strict=True)) <= (0.25 if rounded else 0)


@torch.no_grad()
def test_a_model_gives_the_same_probabilities_on_every_processor(network, processor):
    # Scores as far apart as a trained model's.
    network.head.weight *= 30
    windows = torch.randint(256, (5, 128, 170), dtype=torch.uint8)
    expected = plain_scores({name: value.double() for name, value in network.state_dict().items()}, windows)
    assert (network(windows).softmax(1) - expected.softmax(1)).abs().max() < 0.5e-4


def test_plain_layers_work_on_channels_last_maps(network):
    layouts = []
    for layer in (network.conv1, network.conv2, network.conv3, network.conv4):
        layer.register_forward_hook(lambda _layer, _inputs, maps: layouts.append(maps.stride(1)))
    network(torch.zeros(2, 128, 170))
    assert layouts == [1] * 4


@pytest.mark.parametrize(("height", "width", "kernel"), [(8, 9, 7), (9, 8, 7), (11, 12, 5), (6, 7, 3)])
def test_the_fourier_convolution_equals_the_direct_one_at_any_size(height, width, kernel):
    torch.manual_seed(0)
    maps, weight, bias = (torch.randn(s).double() for s in [(2, 3, height, width), (4, 3, kernel, kernel), (4,)])
    assert error(fourier_conv(maps, weight, bias), torch.conv2d(pad_same(maps, kernel), weight, bias, 2)) < 1e-12


@pytest.mark.parametrize("size", [(16, 18), (13, 11)])
def test_a_fused_first_layer_equals_convolution_and_pooling(size):
    torch.manual_seed(0)
    pictures = torch.randn(3, *size).double()
    weights = [torch.randn(shape).double().requires_grad_() for shape in [(4, 1, 7, 7), (4,)]]
    expected = functional.max_pool2d(torch.conv2d(pad_same(pictures[:, None], 7), *weights, 2), 2, ceil_mode=True)
    got = gathered_pooled_conv(pictures, *weights)
    torch.testing.assert_close(got, expected)
    torch.testing.assert_close(*(torch.autograd.grad(maps.square().sum(), weights) for maps in (got, expected)))


@needs_gpu
def test_bfloat16_on_a_gpu_stays_near_the_plain_float64_network(network):
    windows, labels = torch.randint(256, (8, 128, 170), dtype=torch.uint8), torch.arange(8) % 6
    weights = {name: value.double().requires_grad_() for name, value in network.state_dict().items()}
    expected = plain_scores(weights, windows)
    functional.cross_entropy(expected, labels).backward()

    with torch.autocast("cuda", torch.bfloat16):
        scores = network.cuda()(windows.cuda())
        loss = network.loss(scores, labels.cuda())
    loss.backward()

    assert error(scores.cpu(), expected) < 0.02
    for name, parameter in network.named_parameters():
        assert error(parameter.grad.cpu(), weights[name].grad) < 0.25, name


def test_an_exported_graph_takes_any_batch_size(network):
    windows = torch.randint(256, (8, 128, 170), dtype=torch.uint8)
    program = torch.export.export(network, (windows,), dynamic_shapes=[{0: torch.export.Dim("batch")}])
    assert error(program.module()(windows[:2]), network(windows)[:2]) < 1e-5
