"""MMER's speech network: a small CNN on log-mel segments."""

import torch
from torch import Tensor, nn

from fl_aver.models.conv_block import conv_block
from fl_aver.models.network import Network

FILTERS = 64
HIDDEN = 128
# Of speech, in decades of power.
_USUAL_LEVEL, _USUAL_SPREAD = -4.0, 2.0
_WIDEST_MASK = 10


class MelCnnNetwork(Network):
    """Reads [N, bands, frames]. It pools over time alone, since the band in which something happens matters."""

    def __init__(self, bands: int, classes: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            conv_block(1, FILTERS // 2, stride=(1, 2)),
            conv_block(FILTERS // 2, FILTERS),
            conv_block(FILTERS, FILTERS),
            conv_block(FILTERS, FILTERS, pool=1),
        )
        self.dense = nn.Sequential(nn.Dropout(0.2), nn.Linear(FILTERS * bands // 8, HIDDEN), nn.ReLU(), nn.Dropout(0.2))
        self.head = nn.Linear(HIDDEN, classes)

    def embed(self, windows: Tensor) -> Tensor:
        levels = (windows.float() - _USUAL_LEVEL) / _USUAL_SPREAD
        maps = self.convolutions((_disturbed(levels) if self.training else levels).unsqueeze(1))
        return self.dense(maps.mean(dim=3).flatten(1))

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(scores, labels, label_smoothing=0.1)


def _disturbed(levels: Tensor) -> Tensor:
    """Rolled in time, a little louder or softer, and with one run of bands and one of frames blanked."""
    count, bands, frames = levels.shape

    def random() -> Tensor:
        return torch.rand(count, 1, 1, device=levels.device)

    band, frame = torch.arange(bands, device=levels.device)[:, None], torch.arange(frames, device=levels.device)
    rolled = levels.gather(2, ((frame + (random() * frames).long()) % frames).expand_as(levels))
    in_bands = (band - random() * bands).abs() < random() * _WIDEST_MASK / 2
    in_frames = (frame - random() * frames).abs() < random() * _WIDEST_MASK / 2
    return torch.where(in_bands | in_frames, levels.mean(dim=(1, 2), keepdim=True), rolled) + 0.3 * (random() - 0.5)
