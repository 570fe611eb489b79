"""Turns a PyTorch module into an ONNX graph, and checks that the two agree."""

import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from fl_aver.errors import UserError
from fl_aver.inference.onnx_engine import INPUT, runner
from fl_aver.inference.torch_engine import module_runner

OPSET = 17
# As a share of the output's size. Rounding leaves a hundredth of this, and a shape fixed by tracing far more.
_TOLERANCE = 1e-3


class _UnflattenAsReshape(TorchFunctionMode):
    """The exporter takes the shape that `unflatten` gave in the example for a constant."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_unflatten if func in (Tensor.unflatten, torch.unflatten) else func)(*args, **kwargs or {})


def _unflatten(tensor: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    dim %= tensor.ndim
    return tensor.reshape(*tensor.shape[:dim], *sizes, *tensor.shape[dim + 1 :])


def traced(module: nn.Module, batches: Sequence[np.ndarray], title: str) -> bytes:
    """The number of rows is free, and so is any dimension in which the batches differ."""
    free = {axis: f"size{axis}" for axis in range(batches[0].ndim) if len({each.shape[axis] for each in batches}) > 1}
    graph = io.BytesIO()
    with warnings.catch_warnings(), torch.no_grad(), _UnflattenAsReshape():
        warnings.simplefilter("ignore")
        try:
            # The tracing exporter is several times as quick as the one on torch.export, and keeps an LSTM whole.
            torch.onnx.export(
                module,
                (torch.tensor(batches[0]),),
                graph,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=OPSET,
                input_names=[INPUT],
                dynamic_axes={INPUT: {0: "rows"} | free},
            )
        except RuntimeError as error:
            raise UserError(f"{title} cannot be exported to ONNX: {str(error).splitlines()[0]}") from error
    _check(module, graph.getvalue(), batches, title)
    return graph.getvalue()


def _check(module: nn.Module, graph: bytes, batches: Sequence[np.ndarray], title: str) -> None:
    advice = "Its code must not branch on the shape or the values of its input."
    original, exported = module_runner(module), runner(graph)
    for batch in batches:
        expected = original(batch)
        try:
            found = exported(batch)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise UserError(f"{title} fails in ONNX on an input of shape {batch.shape}. {advice}") from error
        allowed = _TOLERANCE * max(1, float(np.linalg.norm(expected)))
        if found.shape != expected.shape or not np.linalg.norm(found - expected) <= allowed:
            raise UserError(f"{title} gives other results in ONNX than in PyTorch. {advice}")
