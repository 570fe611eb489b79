"""Runs the heavy layers of a frozen encoder on ONNX Runtime, whose CPU kernels are two to three times as quick.

PyTorch's exporter takes longer than a small corpus does, so these few kinds of layer are translated here.
"""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import torch
from onnx import NodeProto, TensorProto, helper, numpy_helper
from torch import Tensor, nn

from fl_aver.features.onnx_session import open_session

_INPUT = "input"
# Without VNNI, x86 adds the products of two neighbouring weights in 16 bits, and an input can be as large as 255.
_LARGEST_PAIR = 2**15 // 255


class Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


class HasKernels(nn.Module):
    """A part of an encoder that has a quicker form for inference on a CPU."""

    def use_kernels(self, int8: bool) -> None:
        """Replaces layers with this module's. They cannot be trained, saved or exported."""
        raise NotImplementedError


def with_kernels(encoder: nn.Module, int8: bool) -> nn.Module:
    """A copy of the encoder in its quicker form, or the encoder itself if it has none."""
    if not any(isinstance(part, HasKernels) for part in encoder.modules()):
        return encoder
    copy = deepcopy(encoder)
    for part in [part for part in copy.modules() if isinstance(part, HasKernels)]:
        part.use_kernels(int8)
    return copy


class _Graph:
    def __init__(self) -> None:
        self._nodes: list[NodeProto] = []
        self._constants: list[TensorProto] = []

    def add(self, operator: str, *inputs: str | np.ndarray, domain: str | None = None, **attributes: object) -> str:
        """Returns the name of the new node's output."""
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        output = f"{operator}{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, names, [output], None, None, domain, None, **attributes))
        return output

    def _constant(self, array: np.ndarray) -> str:
        self._constants.append(numpy_helper.from_array(array, f"constant{len(self._constants)}"))
        return self._constants[-1].name

    def serialised(self, input_shape: Sequence[int | None] | None = None) -> bytes:
        source = helper.make_tensor_value_info(_INPUT, TensorProto.FLOAT, input_shape)
        result = helper.make_tensor_value_info(self._nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self._nodes, "layers", [source], [result], self._constants)
        opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, ir_version=10, opset_imports=opsets).SerializeToString()


class _Kernel(nn.Module):
    def __init__(self, graph: bytes) -> None:
        super().__init__()
        self._session = open_session(graph)

    def forward(self, values: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {_INPUT: values.contiguous().numpy()})[0])


class Int8Linear(_Kernel):
    """A linear layer in 8-bit integers. Each window of a batch is scaled by its own range, so none affects another."""

    def __init__(self, layer: nn.Linear) -> None:
        levels, steps = _int8_levels(layer.weight.detach().numpy())
        graph = _Graph()
        bias: list[str | np.ndarray] = [] if layer.bias is None else ["", layer.bias.detach().numpy()]
        graph.add("DynamicQuantizeMatMul", _INPUT, levels.T, steps, *bias, domain="com.microsoft")
        super().__init__(graph.serialised())

    def forward(self, values: Tensor) -> Tensor:
        return _in_turn(super().forward, values)


def _int8_levels(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The finest steps, one for each output, at which no sum overflows. So every processor gets the same integers."""
    first, second = weights[:, 0::2], weights[:, 1::2]
    peaks = np.maximum(np.abs(weights).max(axis=1), np.abs(first + second).max(axis=1))
    # Rounding can add a half to each of the two.
    steps = np.where(peaks > 0, peaks / (_LARGEST_PAIR - 1), np.float32(1))
    return np.rint(weights / steps[:, None]).astype(np.int8), steps


class FusedConvolutions(_Kernel):
    """Convolutions in float32, each merged with the activation and the residual sum that follow it."""

    def __init__(self, layers: nn.Module, shape: tuple[int | None, ...]) -> None:
        """`shape` is that of one input, with None for a size that varies."""
        graph = _Graph()
        _translate(layers, graph, _INPUT)
        super().__init__(graph.serialised([1, *shape]))

    def forward(self, values: Tensor) -> Tensor:
        # One picture's maps stay in the processor's cache.
        return _in_turn(super().forward, values)


def _translate(layer: nn.Module, graph: _Graph, source: str) -> str:
    match layer:
        case nn.Sequential():
            result = source
            for part in layer:
                result = _translate(part, graph, result)
            return graph.add("Add", result, source) if isinstance(layer, Residual) else result
        case nn.Conv1d(padding_mode="zeros") | nn.Conv2d(padding_mode="zeros"):
            shape = {"strides": layer.stride, "pads": layer.padding * 2, "dilations": layer.dilation}
            tensors = [tensor.detach().numpy() for tensor in layer.parameters()]
            return graph.add("Conv", source, *tensors, domain=None, group=layer.groups, **shape)
        case nn.ReLU6():
            return graph.add("Clip", source, np.array(0, np.float32), np.array(6, np.float32))
        case nn.Identity():
            return source
    raise TypeError(f"There is no kernel for {layer}.")


def _in_turn(run: Callable[[Tensor], Tensor], batch: Tensor) -> Tensor:
    return run(batch) if len(batch) == 1 else torch.cat([run(row) for row in batch.split(1)])
