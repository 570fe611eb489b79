"""Stride-2 convolutions with Keras's "same" padding, and quicker ways to compute them."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

# So few pictures at a time that their unpooled maps stay in the processor's cache.
_PICTURES = 2


def same_padding(size: int, kernel: int) -> tuple[int, int]:
    """Zeros before and after an axis, as Keras adds them for a stride of 2: the odd one goes after."""
    total = kernel - 2 + size % 2
    return total // 2, total - total // 2


def pad_same(maps: Tensor, kernel: int) -> Tensor:
    rows, columns = (same_padding(size, kernel) for size in maps.shape[-2:])
    return functional.pad(maps, (*columns, *rows))


def direct_conv(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    return layer(pad_same(maps, layer.kernel_size[0]))


def first_conv(layer: nn.Conv2d, pictures: Tensor) -> Tensor:
    """From one-channel pictures [N, height, width] to channels-last maps, which later layers then keep to."""
    # With one channel both layouts are the same memory, and PyTorch goes by the strides.
    return layer(pad_same(pictures, layer.kernel_size[0]).unsqueeze(3).permute(0, 3, 1, 2))


def small_conv(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    """For maps of a few positions: one matrix product, without the kernel rows that see only padding."""
    kernel, (height, width) = layer.kernel_size[0], maps.shape[2:]
    top, bottom = same_padding(height, kernel)
    rows = min(kernel, top + height)
    padded = functional.pad(maps.permute(0, 2, 3, 1), (0, 0, *same_padding(width, kernel), top, bottom - kernel + rows))
    # Slices, since `unfold` has a slow gradient.
    taps = [padded[:, i : i + height : 2, j : j + width : 2] for i in range(rows) for j in range(kernel)]
    weight = layer.weight[:, :, :rows].permute(0, 2, 3, 1).flatten(1)
    return functional.linear(torch.cat(taps, 3), weight, layer.bias).permute(0, 3, 1, 2)


def _patches(padded: Tensor, kernel: int) -> Tensor:
    """From [N, height, width] to [tap, position]."""
    return padded.unfold(1, kernel, 2).unfold(2, kernel, 2).permute(3, 4, 0, 1, 2).reshape(kernel * kernel, -1)


class _PooledConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, padded: Tensor, weight: Tensor) -> Tensor:
        outputs, _, kernel, _ = weight.shape
        ctx.size = [(size - kernel) // 2 + 1 for size in padded.shape[1:]]
        pooled, winners = [], []
        for pictures in padded.split(_PICTURES):
            maps = (_patches(pictures, kernel).T @ weight.flatten(1).T).view(-1, *ctx.size, outputs)
            values, indices = functional.max_pool2d(maps.permute(0, 3, 1, 2), 2, ceil_mode=True, return_indices=True)
            pooled.append(values)
            winners.append(indices.int())
        ctx.save_for_backward(padded, weight, *winners)
        return torch.cat(pooled)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        padded, weight, *winners = ctx.saved_tensors
        outputs, _, kernel, _ = weight.shape
        total = weight.new_zeros(kernel * kernel, outputs)
        for pictures, part, indices in zip(padded.split(_PICTURES), gradient.split(_PICTURES), winners, strict=True):
            like = weight.new_empty(len(pictures), *ctx.size, outputs).permute(0, 3, 1, 2)
            spread = torch.ops.aten.max_pool2d_with_indices_backward(part, like, 2, 2, 0, 1, True, indices.long())
            total.addmm_(_patches(pictures, kernel), spread.permute(0, 2, 3, 1).reshape(-1, outputs))
        return None, total.T.reshape(weight.shape)


def pooled_conv(pictures: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Convolution and 2x2 max pooling of one-channel pictures [N, height, width], which get no gradient."""
    return _PooledConv.apply(pad_same(pictures, weight.shape[2]), weight) + bias[:, None, None]


@cache
@torch.inference_mode(False)
def _pool_patches(height: int, width: int, kernel: int, device: torch.device) -> Tensor:
    """Places in a flattened picture, as [row, column, member of the pool, tap]. Spare taps lie just past its end."""
    places = torch.arange(height * width).view(height, width).unfold(0, kernel, 2).unfold(1, kernel, 2).flatten(2)
    # A pool at an odd edge sees its one row or column twice.
    rows, columns = (torch.arange(size + size % 2).clamp(max=size - 1) for size in places.shape[:2])
    # Tensor cores need a multiple of 8 taps.
    places = functional.pad(places[rows][:, columns], (0, 8 - kernel**2 % 8), value=height * width)
    return places.unflatten(1, (-1, 2)).unflatten(0, (-1, 2)).transpose(1, 2).flatten(2, 3).int().to(device)


def gathered_pooled_conv(pictures: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`pooled_conv` for a GPU, whose own convolutions are slow with one channel. The bias is one more tap."""
    padded = pad_same(pictures, weight.shape[2])
    places = _pool_patches(*padded.shape[1:], weight.shape[2], padded.device)
    patches = functional.pad(padded.flatten(1), (0, 1), value=1).index_select(1, places.flatten())
    taps = torch.cat([weight.flatten(1), bias[:, None]], 1)
    taps = functional.pad(taps, (0, places.shape[3] - taps.shape[1]))
    return functional.linear(patches.view(-1, *places.shape), taps).max(3).values.permute(0, 3, 1, 2)
