"""Turns a PyTorch module into an ONNX graph, and checks that the two agree."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr

import numpy as np
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import nn

from fl_aver.errors import UserError
from fl_aver.inference.onnx_engine import INPUT, runner
from fl_aver.inference.torch_engine import module_runner

# The first that has GELU as one operator.
OPSET = 20
# As a share of the output's size. Rounding leaves a hundredth of this, and a shape fixed by tracing far more.
_TOLERANCE = 1e-3
_LARGEST_BYTES = 2**31
_ADVICE = "Its code must not branch on the shape or the values of its input."


class _Opaque(nn.Module):
    """Hides the submodules. The exporter loses its place among them when an encoder by name stops its model early."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.run = module.eval().requires_grad_(False).__call__

    def forward(self, batch: torch.Tensor) -> torch.Tensor:
        return self.run(batch)


def traced(module: nn.Module, batches: Sequence[np.ndarray], title: str) -> bytes:
    """The number of rows is free, and so is any dimension in which the batches differ."""
    if sum(tensor.nbytes for tensor in module.state_dict().values()) >= _LARGEST_BYTES:
        raise UserError(f"{title} is larger than the 2 GB that an ONNX file holds. Read fewer layers of it.")
    varied = [axis for axis in range(batches[0].ndim) if len({each.shape[axis] for each in batches}) > 1]
    free = dict.fromkeys((0, *varied), torch.export.Dim.DYNAMIC)
    # The exporter would take a size of 1 for a constant.
    example = torch.tensor(np.concatenate([max(batches, key=np.size)] * 2))
    try:
        with _quietly(), torch.no_grad():
            program = torch.onnx.export(
                _Opaque(module).eval(),
                (example,),
                opset_version=OPSET,
                input_names=[INPUT],
                dynamic_shapes=(free,),
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:200]
        raise UserError(f"{title} cannot be exported to ONNX: {reason} {_ADVICE}") from error
    assert program is not None
    # Each node would name the source files on this machine.
    ClearMetadataAndDocStringPass()(program.model)
    graph = program.model_proto.SerializeToString()
    _check(module, graph, batches, title)
    return graph


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable()
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(before)


def _check(module: nn.Module, graph: bytes, batches: Sequence[np.ndarray], title: str) -> None:
    original, exported = module_runner(module), runner(graph)
    for batch in batches:
        expected = original(batch)
        try:
            found = exported(batch)
        except Exception as error:  # ONNX Runtime's errors have no common base.
            raise UserError(f"{title} fails in ONNX on an input of shape {batch.shape}. {_ADVICE}") from error
        allowed = _TOLERANCE * max(1, float(np.linalg.norm(expected)))
        if found.shape != expected.shape or not np.linalg.norm(found - expected) <= allowed:
            raise UserError(f"{title} gives other results in ONNX than in PyTorch. {_ADVICE}")
