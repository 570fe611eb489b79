"""Turns a window's face crops into one vector. Maps have the shape [N, frames, 2 views, channels, rows, columns]."""

import torch
from torch import Tensor, nn

from fl_aver.branches.mobilenet.encoder import FrozenTrunk, fold_normalisation, split_mobilenet

# Later blocks know objects better and expressions no better.
_UNUSED_BLOCKS = 3
_CACHED_FRAMES = 8


def split_face_encoder(weights: str | None, trainable_blocks: int) -> tuple[nn.Module, nn.Module | None]:
    """The frozen part and, if there are trainable blocks, the part that follows it."""
    layers = split_mobilenet(weights, _UNUSED_BLOCKS)[0].eval()
    fold_normalisation(layers)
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
        faces = maps[..., 1:-1].float().mean(dim=2)
        mean = faces.mean(dim=1)
        changes = faces - mean.unsqueeze(1)
        deviation = (changes.square().mean(dim=1) + 1e-6).sqrt()
        return torch.stack([mean, deviation, changes[:, 0], changes[:, -1]], dim=-1).flatten(1)
