"""Turns a window's face crops into one vector. Maps have the shape [N, frames, 2 views, channels, rows, columns]."""

from itertools import pairwise

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fl_aver.features.encoders.mobilenet import FrozenTrunk, split_mobilenet

# Later blocks know objects better and expressions no better.
_UNUSED_BLOCKS = 3
_CACHED_FRAMES = 8


def split_face_encoder(weights: str | None, trainable_blocks: int) -> tuple[nn.Module, nn.Module | None]:
    """The frozen part and, if there are trainable blocks, the part that follows it."""
    layers = split_mobilenet(weights, _UNUSED_BLOCKS)[0].eval()
    _fold_normalisation(layers)
    frozen = len(layers) - trainable_blocks
    views = BothViews(FrozenTrunk(nn.Sequential(*layers[:frozen])))
    if not trainable_blocks:
        return nn.Sequential(views, OverTime()), None
    return nn.Sequential(EvenFrames(), views), nn.Sequential(EachView(*layers[frozen:]), OverTime())


class BothViews(nn.Module):
    """Runs each crop and its mirror image."""

    def __init__(self, trunk: nn.Module) -> None:
        super().__init__()
        self.each = EachView(trunk)

    def forward(self, crops: Tensor) -> Tensor:
        return self.each(torch.stack([crops, crops.flip(3)], dim=2))


class EachView(nn.Sequential):
    def forward(self, views: Tensor) -> Tensor:
        return super().forward(views.flatten(0, 2)).unflatten(0, views.shape[:3])


class EvenFrames(nn.Module):
    """Gives every window the same number of frames, so that maps can be cached and batched."""

    def forward(self, crops: Tensor) -> Tensor:
        places = torch.arange(_CACHED_FRAMES, device=crops.device) * (crops.shape[1] - 1)
        return crops.index_select(1, (places + _CACHED_FRAMES // 2 - 1) // (_CACHED_FRAMES - 1))


class OverTime(nn.Module):
    """The mean face, how much it varies, and how it differs from the first and from the last frame."""

    def forward(self, maps: Tensor) -> Tensor:
        # The outer columns show background.
        faces = maps.mean(dim=2)[..., 1:-1]
        mean = faces.mean(dim=1)
        changes = faces - mean.unsqueeze(1)
        deviation = (changes.square().mean(dim=1) + 1e-6).sqrt()
        return torch.stack([mean, deviation, changes[:, 0], changes[:, -1]], dim=-1).flatten(1)


def _fold_normalisation(module: nn.Module) -> None:
    """Merges each batch normalisation into its convolution: quicker, and no statistic drifts between clients."""
    for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, BatchNormAct2d):
            setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, norm.act)
    for child in module.children():
        _fold_normalisation(child)
