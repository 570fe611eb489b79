"""Stride-2 convolutions with Keras's "same" padding, and quicker ways to compute them."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional


def same_padding(size: int, kernel: int) -> tuple[int, int]:
    """Zeros before and after an axis, as Keras adds them for a stride of 2: the odd one goes after."""
    total = kernel - 2 + size % 2
    return total // 2, total - total // 2


def pad_same(maps: Tensor, kernel: int) -> Tensor:
    rows, columns = (same_padding(size, kernel) for size in maps.shape[-2:])
    return functional.pad(maps, (*columns, *rows))


def direct_conv(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    return layer(pad_same(maps, layer.kernel_size[0]))


def pooled_conv(layer: nn.Conv2d, pictures: Tensor) -> Tensor:
    """Convolution and 2x2 max pooling, from one-channel pictures [N, height, width] to channels-last maps."""
    # With one channel both layouts are the same memory, and PyTorch goes by the strides.
    padded = pad_same(pictures, layer.kernel_size[0]).unsqueeze(3).permute(0, 3, 1, 2)
    return functional.max_pool2d(layer(padded), 2, ceil_mode=True)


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
