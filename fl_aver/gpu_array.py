"""Weights that stay on a GPU while code that was written for NumPy subtracts, checks and averages them.

For the audio CNN, doing that on the host takes several times as long as the round's training.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

if TYPE_CHECKING:
    from torch import Tensor

# A GPU rounds these as NumPy does, so the result has the same bits wherever it is worked out.
_EXACT = {np.add: "add", np.subtract: "sub", np.multiply: "mul", np.isfinite: "isfinite"}


class GpuArray(NDArrayOperatorsMixin):
    """An array in a tensor of the default CUDA stream. NumPy gets a copy on the host for all but `_EXACT`."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor, self.shape, self.nbytes = tensor, tuple(tensor.shape), tensor.nbytes
        self.dtype = np.dtype(str(tensor.dtype).removeprefix("torch."))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self.tensor.to("cpu", copy=True).numpy(), dtype)

    def __reduce__(self) -> tuple:
        """Another process may have no GPU."""
        return np.asarray, (np.asarray(self),)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if isinstance(target := options.get("out", [None])[0], GpuArray):
            del options["out"]
            target.tensor = target._operand(getattr(ufunc, method)(*inputs, **options))
            return target
        if ufunc in _EXACT and method == "__call__" and not options and all(map(self._is_alike, inputs)):
            first, *others = map(self._operand, inputs)
            return GpuArray(getattr(first, _EXACT[ufunc])(*others))
        return getattr(ufunc, method)(*(np.asarray(x) if isinstance(x, GpuArray) else x for x in inputs), **options)

    def all(self) -> bool:
        return bool(self.tensor.all())

    def _is_alike(self, value: Any) -> bool:
        return type(value) in (float, int) or getattr(value, "dtype", None) == self.dtype

    def _operand(self, value: Any) -> Tensor:
        import torch

        if isinstance(value, GpuArray):
            return value.tensor
        # A single number needs no copy to the GPU.
        return torch.tensor(value, dtype=self.tensor.dtype, device=self.tensor.device if np.ndim(value) else None)


def as_array(value: Any, dtype: np.dtype | None = None) -> np.ndarray:
    """`np.asarray`, except that it leaves a `GpuArray` where it is."""
    stays = isinstance(value, GpuArray) and (dtype is None or dtype == value.dtype)
    return value if stays else np.asarray(value, dtype)
