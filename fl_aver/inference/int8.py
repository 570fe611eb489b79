"""Stores a graph's weights in 8 bits. Nothing is calibrated, so no recording is needed."""

from collections import defaultdict

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, numpy_helper
from onnx.helper import make_node

# A graph or a tensor smaller than this has little to give up but its precision.
_SMALL_GRAPH_BYTES = 1_200_000
_SMALL_TENSOR = 4096
# Weights are unsigned, because signed ones overflow on x86 processors that lack VNNI.
_ZERO = 128


def quantised(graph: bytes) -> bytes:
    """A transformer's matrix products run in integers. Other weights turn back into floats as the graph loads."""
    if len(graph) < _SMALL_GRAPH_BYTES:
        return graph
    model = onnx.load_from_string(graph)
    readers = defaultdict(list)
    for node in model.graph.node:
        for name in node.input:
            readers[name].append(node)
    first: list[NodeProto] = []
    replaced: dict[str, list[NodeProto]] = {}
    for tensor in list(model.graph.initializer):
        name, weights = tensor.name, numpy_helper.to_array(tensor)
        if weights.dtype != np.float32 or weights.ndim < 2 or weights.size < _SMALL_TENSOR:
            continue
        multiplied = weights.ndim == 2 and all(n.op_type == "MatMul" and n.input[1] == name for n in readers[name])
        levels, scale = _levels(weights, multiplied)
        tensor.CopyFrom(numpy_helper.from_array(levels, f"{name}/levels"))
        model.graph.initializer.append(numpy_helper.from_array(scale, f"{name}/scale"))
        if multiplied:
            replaced |= {node.output[0]: _integer_product(node) for node in readers[name]}
        else:
            first += _restoration(name)
    model.graph.initializer.extend(
        [numpy_helper.from_array(np.array(_ZERO, kind), f"zero/{kind}") for kind in ("uint8", "float32")]
    )
    nodes = [*first, *(new for node in model.graph.node for new in replaced.get(node.output[0], [node]))]
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    return model.SerializeToString()


def _levels(weights: np.ndarray, by_column: bool) -> tuple[np.ndarray, np.ndarray]:
    """One scale for each output: a column of a matrix product's weights, a filter, or a row."""
    if by_column:
        peaks = np.abs(weights).max(axis=0)
    else:
        # An LSTM's weights are [directions, outputs, inputs].
        outputs = 2 if weights.ndim == 3 and len(weights) <= 2 else 1
        peaks = np.abs(weights).max(axis=tuple(range(outputs, weights.ndim)), keepdims=True)
    scale = np.where(peaks > 0, peaks / (_ZERO - 1), np.float32(1))
    return (np.rint(weights / scale) + _ZERO).astype(np.uint8), scale


def _restoration(name: str) -> list[NodeProto]:
    """ONNX Runtime folds these into a constant. It would run DequantizeLinear anew on every call."""
    return [
        make_node("Cast", [f"{name}/levels"], [f"{name}/float"], to=TensorProto.FLOAT),
        make_node("Sub", [f"{name}/float", "zero/float32"], [f"{name}/centred"]),
        make_node("Mul", [f"{name}/centred", f"{name}/scale"], [name]),
    ]


def _integer_product(node: NodeProto) -> list[NodeProto]:
    (rows, weights), (out,) = node.input, node.output
    return [
        make_node("DynamicQuantizeLinear", [rows], [f"{out}/rows", f"{out}/step", f"{out}/zero"]),
        make_node("MatMulInteger", [f"{out}/rows", f"{weights}/levels", f"{out}/zero", "zero/uint8"], [f"{out}/sums"]),
        make_node("Cast", [f"{out}/sums"], [f"{out}/float"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{out}/step", f"{weights}/scale"], [f"{out}/scale"]),
        make_node("Mul", [f"{out}/float", f"{out}/scale"], [out]),
    ]
