"""A large stride-2 convolution in a seventh of the multiplications, from matrix products alone.

Splitting the map into its even and odd rows and columns turns the strided convolution into an unstrided one, with four
times the channels and half the taps a side. The Fourier transform turns that into one complex matrix product per
frequency, and Gauss's trick computes a complex product from three real ones. The maps are so small that the transforms
are fastest as matrix products too. It is the same function as the direct convolution, to rounding.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn import functional

from fl_aver.models.strided_conv import same_padding

# With x = a + ib and w = c + id, the products (a + b)c, a(d - c) and b(c + d) combine to the two parts of xw.
_FROM_MAPS = [[1, 1], [1, 0], [0, 1]]
_FROM_KERNEL = [[1, 0], [-1, 1], [1, 1]]
_FROM_PRODUCTS = [[1, 0, -1], [1, 1, 0]]


@dataclass(frozen=True)
class _Axis:
    """The complex transforms along one axis, whose positions are taken in pairs."""

    kernel_padding: tuple[int, int]
    maps: Tensor  # [frequency, position]
    kernel: Tensor  # [frequency, tap]
    inverse: Tensor  # [position, frequency]


def _axis(size: int, kernel: int) -> _Axis:
    before, after = same_padding(size, kernel)
    positions = (size + 1) // 2
    # The transform wraps around, so the zeros after the map serve as the zeros before it too.
    period = (size + max(before, after) + 1) // 2
    lead = before % 2
    taps = torch.arange((lead + kernel + 1) // 2) - (before + lead) // 2

    def waves(at: Tensor) -> Tensor:
        return torch.exp(torch.outer(torch.arange(period), at).double() * (2j * torch.pi / period))

    forward = waves(torch.arange(positions))
    return _Axis((lead, (lead + kernel) % 2), forward.conj(), waves(taps), forward.T / period)


def _real(matrix: Tensor) -> Tensor:
    """A complex matrix as a real one, indexed [row, part, part, column]."""
    real, imag = matrix.real, matrix.imag
    return torch.stack([torch.stack([real, -imag], 1), torch.stack([imag, real], 1)], 1)


@dataclass(frozen=True)
class _Plan:
    kernel_padding: tuple[int, ...]
    columns: Tensor
    rows: Tensor
    kernel: Tensor
    inverse_rows: Tensor
    inverse_columns: Tensor


@cache
@torch.inference_mode(False)
def _plan(height: int, width: int, kernel: int, dtype: torch.dtype) -> _Plan:
    rows, columns = _axis(height, kernel), _axis(width, kernel)
    from_maps, from_kernel, from_products = (
        torch.tensor(matrix).double() for matrix in (_FROM_MAPS, _FROM_KERNEL, _FROM_PRODUCTS)
    )
    # A real map's spectrum is symmetric: half of the column frequencies are kept, and count for their mirrors too.
    period = len(columns.maps)
    kept = torch.arange(period // 2 + 1)
    counts = torch.where(2 * kept % period == 0, 1, 2)
    taps = torch.view_as_real(torch.einsum("kb,fa->kfab", columns.kernel[kept], rows.kernel))
    matrices = (
        _real(columns.maps[kept])[:, :, 0].flatten(0, 1),
        torch.einsum("gp,fpqh->fgqh", from_maps, _real(rows.maps)).flatten(2).flatten(0, 1),
        torch.einsum("gp,kfabp->kfgab", from_kernel, taps).flatten(3).flatten(1, 2),
        torch.einsum("hpqf,qg->phfg", _real(rows.inverse), from_products).flatten(2).flatten(0, 1),
        _real(columns.inverse[:, kept] * counts)[:, 0].transpose(1, 2).flatten(1),
    )
    return _Plan((*columns.kernel_padding, *rows.kernel_padding), *(m.to(dtype).contiguous() for m in matrices))


class _Products(torch.autograd.Function):
    """Everything between the column transform and its inverse.

    It works on one column frequency at a time, so that the transformed kernel stays in the processor's cache. Computing
    that again for the gradient is faster than fetching it from memory. Each input channel's taps are transformed in a
    product of their own, since one very wide product is slower.
    """

    @staticmethod
    def forward(ctx: Any, columns: Tensor, taps: Tensor, plan: _Plan) -> Tensor:
        (frequencies, _, batch, inputs), outputs, points = columns.shape, taps.shape[2], len(plan.rows)
        spectra = columns.new_empty(frequencies, points, batch, inputs)
        kernel = taps.new_empty(inputs, points, outputs)
        result = taps.new_empty(frequencies, len(plan.inverse_rows), batch * outputs)
        for k in range(frequencies):
            torch.mm(plan.rows, columns[k].flatten(1), out=spectra[k].flatten(1))
            torch.bmm(plan.kernel[k].expand(inputs, -1, -1), taps, out=kernel)
            products = torch.bmm(spectra[k], kernel.transpose(0, 1))
            torch.mm(plan.inverse_rows, products.flatten(1), out=result[k])
        ctx.plan = plan
        ctx.save_for_backward(spectra, taps)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        plan, (spectra, taps) = ctx.plan, ctx.saved_tensors
        (frequencies, points, batch, inputs), outputs = spectra.shape, taps.shape[2]
        kernel = taps.new_empty(inputs, points, outputs)
        for_columns = taps.new_empty(frequencies, plan.rows.shape[1], batch, inputs)
        for_taps = torch.zeros_like(taps)
        for k in range(frequencies):
            for_products = (plan.inverse_rows.T @ gradient[k]).view(points, batch, outputs)
            torch.bmm(plan.kernel[k].expand(inputs, -1, -1), taps, out=kernel)
            for_spectra = torch.bmm(for_products, kernel.permute(1, 2, 0))
            torch.mm(plan.rows.T, for_spectra.flatten(1), out=for_columns[k].flatten(1))
            for_kernel = torch.bmm(spectra[k].mT, for_products, out=kernel.view(points, inputs, outputs))
            for_taps.baddbmm_(plan.kernel[k].T.expand(inputs, -1, -1), for_kernel.transpose(0, 1))
        return for_columns, for_taps, None


def fourier_conv(maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Stride-2 convolution with "same" padding, from [N, in, height, width] to [N, out, height, width]."""
    batch, inputs, height, width = maps.shape
    outputs, _, kernel, _ = weight.shape
    plan = _plan(height, width, kernel, maps.dtype)

    maps = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, 0, width % 2, 0, height % 2))
    phases = maps.unflatten(2, (-1, 2)).unflatten(1, (-1, 2)).permute(3, 1, 0, 2, 4, 5)
    width, height = phases.shape[:2]
    columns = (plan.columns @ phases.reshape(width, -1)).view(-1, 2 * height, batch, 4 * inputs)

    taps = functional.pad(weight.permute(2, 3, 1, 0), (0, 0, 0, 0, *plan.kernel_padding))
    taps = taps.unflatten(1, (-1, 2)).unflatten(0, (-1, 2)).permute(1, 3, 4, 0, 2, 5).reshape(4 * inputs, -1, outputs)

    result = plan.inverse_columns @ _Products.apply(columns, taps, plan).view(2 * len(columns), -1)
    return (result.view(width, height, batch, outputs) + bias).permute(2, 3, 1, 0)
