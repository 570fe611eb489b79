"""Turns what a layer gives for a window into one vector."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from fl_aver.branches.hub.layout import Layout


class Pooling(nn.Module):
    order: Tensor

    def __init__(self, layout: Layout, channels_last: bool) -> None:
        super().__init__()
        self.statistics, self.channels_last = layout.pooling, channels_last
        self.pictures = layout.blueprint.modality == "video"
        self.register_buffer("order", torch.from_numpy(layout.interleaving), persistent=False)

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        """`mask` is [windows, steps], and 0 for padding. Of pictures, `values` has a row for each frame."""
        steps = self._frames(values.float()).reshape(*mask.shape, -1) if self.pictures else values.float()
        lengths = mask.sum(dim=1, keepdim=True)
        weights = (mask / lengths)[..., None]
        mean = (steps * weights).sum(dim=1)
        found = {"mean": mean}
        if "deviation" in self.statistics:
            found["deviation"] = (((steps - mean[:, None]).square() * weights).sum(dim=1) + 1e-6).sqrt()
        if "trend" in self.statistics:
            # Half a cosine: the start of the window less its end.
            course = torch.cos(torch.pi * (mask.cumsum(dim=1) - 0.5) / lengths)
            found["trend"] = (steps * weights * course[..., None]).sum(dim=1)
        return torch.stack([found[name] for name in self.statistics], dim=2).flatten(1)

    def joined(self, layers: Sequence[Tensor]) -> Tensor:
        return torch.cat(list(layers), dim=1).index_select(1, self.order)

    def _frames(self, values: Tensor) -> Tensor:
        """The mean over a picture's tokens, or over its map."""
        if values.ndim == 3:
            return values.mean(dim=1)
        return values.mean(dim=(1, 2) if self.channels_last else (2, 3))
