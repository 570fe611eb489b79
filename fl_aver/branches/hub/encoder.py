"""The frozen part of a model by name: a window in, and a row for the cache out."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parametrize

from fl_aver.branches.face.encoder import EvenFrames
from fl_aver.branches.face.front_end import SIDE
from fl_aver.branches.hub.files import read_weights
from fl_aver.branches.hub.layout import Layout
from fl_aver.branches.hub.libraries import build
from fl_aver.branches.hub.pooling import Pooling
from fl_aver.branches.hub.taps import Tap, tap, tapped
from fl_aver.branches.whisper.front_end import LONGEST_SECONDS, RATE

_LARGEST = torch.finfo(torch.float16).max


class Encoder(nn.Module):
    """A row holds the pooled layers.

    Under fine-tuning it holds the pooled layers that are frozen, then a mask, then the input of the first tuned layer,
    padded to the steps of the longest window.
    """

    mean: Tensor
    deviation: Tensor
    _rounded = False

    def __init__(self, layout: Layout, weights: str | None) -> None:
        super().__init__()
        self.blueprint, self.reads = layout.blueprint, layout.reads
        self.chosen, self.tuned = layout.chosen, layout.tuned
        self.model, layers = build(self.blueprint.config, None if weights is None else read_weights(weights))
        self.names = [layer.name for layer in layers[: self.chosen[-1]]]
        for layer in layers[self.chosen[-1] :]:
            self.model.set_submodule(layer.name, nn.Identity())
        if hasattr(self.model, "pooler"):
            self.model.pooler = nn.Identity()
        _settle(self.model)
        for number, name in enumerate(self.names, 1):
            tap(self.model.get_submodule(name), number, self.reads == "units")
        self.pooling = Pooling(layout, self.reads == "units" or getattr(self.model, "output_fmt", "") == "NHWC")
        self.even_frames = EvenFrames()
        for name in ("mean", "deviation"):
            self.register_buffer(name, torch.tensor(getattr(self.blueprint, name))[:, None, None], persistent=False)
        self.eval()
        with torch.no_grad():
            if self.pooled(self.probe(0.1)).shape[1] != sum(layout.widths):
                raise ValueError("its layers are not as wide as its config says")
            if self.tuned:
                states = self._tapped(self._framed(self.probe(1)), [("inputs", self.tuned[0])])[0]
                self.steps, *self.step_shape = states.shape if self.pooling.pictures else states.shape[1:]

    def forward(self, windows: Tensor) -> Tensor:
        if torch.is_autocast_enabled(windows.device.type) and not self._rounded:
            # Autocast would do the same in every call, which takes a quarter of the time on a short window.
            for module in self.model.modules():
                if isinstance(module, nn.Linear):
                    module.weight.data = module.weight.data.bfloat16()
            self._rounded = True
        return (self._below_tuned(windows) if self.tuned else self.pooled(windows)).clamp(-_LARGEST, _LARGEST)

    def pooled(self, windows: Tensor) -> Tensor:
        windows = self._framed(windows)
        layers = self._tapped(windows, [(self.reads, number) for number in self.chosen])
        return self.pooling.joined([self.pooling(values, self._mask(windows, values)) for values in layers])

    def probe(self, share: float) -> Tensor:
        """A made-up window of this share of the greatest length."""
        if self.blueprint.modality == "text":
            return torch.arange(max(round(share * self.blueprint.tokens), 2))[None] % 5 + 2
        samples = round(share * LONGEST_SECONDS * RATE)
        shape = (self.blueprint.bands, samples // 160) if self.blueprint.bands else (samples,)
        values = torch.rand(1, *((1, SIDE, SIDE, 3) if self.pooling.pictures else shape), generator=torch.Generator())
        return (255 * values).byte() if self.pooling.pictures else values - 0.5

    def _below_tuned(self, windows: Tensor) -> Tensor:
        windows = self._framed(windows)
        frozen = [(self.reads, number) for number in self.chosen if number not in self.tuned]
        *layers, states = self._tapped(windows, [*frozen, ("inputs", self.tuned[0])])
        mask = self._mask(windows, states)
        pooled = [self.pooling(values, mask) for values in layers]
        if not self.pooling.pictures:
            padding = self.steps - states.shape[1]
            mask, states = functional.pad(mask, (0, padding)), functional.pad(states, (0, 0, 0, padding))
        return torch.cat([*pooled, mask, states.float().reshape(mask.shape[0], -1)], dim=1)

    def _framed(self, windows: Tensor) -> Tensor:
        return self.even_frames(windows) if self.tuned and self.pooling.pictures else windows

    def _mask(self, windows: Tensor, values: Tensor) -> Tensor:
        return torch.ones((windows if self.pooling.pictures else values).shape[:2], device=windows.device)

    def _tapped(self, windows: Tensor, taps: list[Tap]) -> list[Tensor]:
        if self.pooling.pictures:
            pictures = windows.flatten(0, 1).permute(0, 3, 1, 2).float()
            pictures = functional.interpolate(pictures, self.blueprint.size, mode="bilinear")
            windows = (pictures - self.mean) / self.deviation
        return tapped(lambda: _whisper(self.model, windows) if self.blueprint.bands else self.model(windows), taps)


def _whisper(model: Any, spectrograms: Tensor) -> None:
    """On the window's own length. Its `forward` insists on 30 seconds, most of which would be padding."""
    steps = functional.gelu(model.conv2(functional.gelu(model.conv1(spectrograms)))).transpose(1, 2)
    steps = steps + model.embed_positions(torch.arange(steps.shape[1], device=steps.device))
    for layer in model.layers:
        steps = layer(steps, None)


def _settle(model: nn.Module) -> None:
    """Works out weights that are stored as a length and a direction, which would otherwise be done in every call."""
    for module in list(model.modules()):
        if parametrize.is_parametrized(module, "weight"):
            parametrize.remove_parametrizations(module, "weight")
    model.requires_grad_(False)
