"""MMER's face network: one CNN over each crop, then a bidirectional LSTM."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from fl_aver.models.conv_block import conv_block
from fl_aver.models.network import Network

# Each block halves the picture. Larger crops add blocks at the start, so the last map is always 3x3.
_CHANNELS = {48: (16, 32, 64, 96), 96: (8, 16, 32, 64, 96), 192: (8, 8, 16, 32, 64, 96)}
_PER_FACE = 128
_MEMORY = 64


class FerLstmNetwork(Network):
    """Reads grey uint8 crops [N, length, size, size]."""

    def __init__(self, size: int, classes: int, transforms: bool) -> None:
        super().__init__()
        self.transforms = transforms
        channels = _CHANNELS[size]
        self.cnn = nn.Sequential(
            *(conv_block(inputs, outputs) for inputs, outputs in pairwise((1, *channels))),
            nn.Flatten(),
            nn.Dropout(0.2),
            nn.Linear(9 * channels[-1], _PER_FACE),
            nn.ReLU(),
        )
        self.lstm = nn.LSTM(_PER_FACE, _MEMORY, batch_first=True, bidirectional=True)
        self.dropout = nn.Dropout(0.2)
        self.head = nn.Linear(2 * _MEMORY, classes)

    def embed(self, windows: Tensor) -> Tensor:
        faces = _transformed(windows.float()) if self.training and self.transforms else windows.float()
        centred = faces - faces.mean(dim=(2, 3), keepdim=True)
        faces = centred / (centred.square().mean(dim=(2, 3), keepdim=True) + 1).sqrt()
        steps = self.cnn(faces.flatten(0, 1).unsqueeze(1)).unflatten(0, (-1, windows.shape[1]))
        return self.dropout(self.lstm(steps)[0].mean(dim=1))

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(scores, labels, label_smoothing=0.1)


def _transformed(faces: Tensor) -> Tensor:
    """Each sequence is mirrored or not, and turned, zoomed and shifted a little."""
    mirror, turn, zoom, right, down = 2 * torch.rand(5, len(faces), device=faces.device) - 1
    side, scale = torch.where(mirror < 0, -1, 1), 1 + 0.08 * zoom
    cos, sin = scale * (0.15 * turn).cos(), scale * (0.15 * turn).sin()
    matrices = torch.stack([side * cos, -sin, 0.08 * right, side * sin, cos, 0.08 * down], dim=1).view(-1, 2, 3)
    grid = functional.affine_grid(matrices, list(faces.shape), align_corners=False)
    return functional.grid_sample(faces, grid, padding_mode="border", align_corners=False)
