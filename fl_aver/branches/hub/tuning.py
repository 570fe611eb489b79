"""Fine-tuning: the last layers of a model by name, or adapters in them, under a linear head."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from fl_aver.branches.hub.encoder import Encoder
from fl_aver.branches.hub.layout import Layout
from fl_aver.branches.hub.taps import first_of, tapped
from fl_aver.models.discriminant import DiscriminantHead
from fl_aver.models.linear_head import LinearHead

_MASKED = -1e9
_WINDOWS_AT_ONCE = 32

# WavLM's attention causes this whenever it is given a mask.
warnings.filterwarnings("ignore", "Support for mismatched key_padding_mask and attn_mask")


class TunedLayers(nn.Module):
    """Maps the encoder's rows to features. Its `state_dict` holds only what is trained, so nothing else is sent."""

    def __init__(self, layout: Layout, rank: int | None, weights: str | None) -> None:
        super().__init__()
        encoder = Encoder(layout, weights)
        self.pooling, self.steps, self.step_shape = encoder.pooling, encoder.steps, encoder.step_shape
        self.taps = [(encoder.reads, number) for number in encoder.chosen if number in encoder.tuned]
        self.frozen_features = sum(layout.widths[: -len(self.taps)])
        self.layers = nn.ModuleList(encoder.model.get_submodule(encoder.names[n - 1]) for n in encoder.tuned)
        # WavLM's first layer makes a bias that all others use.
        first = getattr(encoder.model.get_submodule(encoder.names[0]), "attention", None)
        self.positions: Any = first if hasattr(first, "rel_attn_embed") else None
        with torch.no_grad():
            row, expected = encoder(probe := encoder.probe(0.1)), encoder.pooled(probe)
        places = {module: name for name, module in encoder.named_modules()}
        if rank:
            _add_adapters(self.layers, rank)
        else:
            self.layers.requires_grad_(True)
        with torch.enable_grad():
            features = self.eval()._features(row, trim=False)
        if weights is not None and not (features - expected).norm() <= 1e-4 * expected.norm():
            raise ValueError("its layers do not run apart from the rest, so it cannot be fine-tuned")
        self._borrowed = [
            (module, name, f"{places[module]}.{name}")
            for module, name in _set_aside_untrained(self, features)
            if module in places
        ]

    def train(self, mode: bool = True) -> Self:
        """Without dropout, and with the normalisation that it came with: the head was solved for those features."""
        return super().train(False)

    def forward(self, rows: Tensor) -> Tensor:
        return self._features(rows, trim=not torch.onnx.is_in_onnx_export())

    def borrow(self, encoder: Mapping[str, Tensor]) -> None:
        for module, name, theirs in self._borrowed:
            if theirs in encoder:
                getattr(module, name).copy_(encoder[theirs])

    def _features(self, rows: Tensor, trim: bool) -> Tensor:
        start = self.frozen_features + self.steps
        frozen, mask, states = rows[:, : self.frozen_features], rows[:, self.frozen_features : start], rows[:, start:]
        if self.pooling.pictures:
            states = states.reshape(-1, *self.step_shape)
        else:
            steps = int(mask.sum(dim=1).max()) if trim else self.steps
            mask, states = mask[:, :steps], states.reshape(-1, self.steps, *self.step_shape)[:, :steps]
        layers = tapped(lambda: self._run(states, mask), self.taps)
        return self.pooling.joined([frozen, *(self.pooling(values, mask) for values in layers)])

    def _run(self, states: Tensor, mask: Tensor) -> None:
        others = {} if self.pooling.pictures else {"attention_mask": _MASKED * (1 - mask[:, None, None])}
        if self.positions is not None:
            bias = self.positions.compute_bias(mask.shape[1], mask.shape[1])
            others = {"attention_mask": mask, "position_bias": bias.repeat(mask.shape[0], 1, 1)}
        for layer in self.layers:
            states = first_of(layer(states, **others))


def _add_adapters(layers: nn.Module, rank: int) -> None:
    """Each weight W becomes W + BA. A is fixed and the same everywhere, and only B is trained.

    The mean of clients' B therefore gives exactly the mean of their BA, also under masks and noise.
    """
    from peft import LoraConfig, inject_adapter_in_model

    dense = [
        n for n, m in layers.named_modules() if isinstance(m, nn.Linear | nn.Conv2d) and getattr(m, "groups", 1) == 1
    ]
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=rank, target_modules=dense), layers)
    for name, parameter in layers.named_parameters():
        if "lora_A" in name:
            # Orthonormal cosines follow from a formula, so no machine has to be sent them.
            inputs = parameter[0].numel()
            angles = torch.outer(torch.arange(1, rank + 1), torch.arange(inputs) + 0.5) * torch.pi / inputs
            parameter.requires_grad_(False).copy_((angles.cos() * (2 / inputs) ** 0.5).view_as(parameter))


def _set_aside_untrained(network: nn.Module, features: Tensor) -> list[tuple[nn.Module, str]]:
    """Takes out of the `state_dict` every tensor that gets no gradient from `features`, and says which those are."""
    free = [parameter for parameter in network.parameters() if parameter.requires_grad]
    gradients = torch.autograd.grad(features, free, torch.ones_like(features), allow_unused=True)
    trained = {parameter for parameter, gradient in zip(free, gradients, strict=True) if gradient is not None}
    untrained = []
    for module in network.modules():
        for name, tensor in [*module.named_parameters(recurse=False), *module.named_buffers(recurse=False)]:
            if tensor not in trained:
                delattr(module, name)
                module.register_buffer(name, tensor.detach(), persistent=False)
                untrained.append((module, name))
    return untrained


class TunedHead(LinearHead):
    """The head starts from zero."""

    static = False
    trunk: TunedLayers

    def borrow(self, encoder: Callable[[], Mapping[str, Tensor]]) -> None:
        self.trunk.borrow(encoder())


class TunedDiscriminant(TunedHead, DiscriminantHead):
    """The head starts from the closed form, so the first steps do not wreck the layers."""

    def measure(self, stage: str, windows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        totals: dict[str, Tensor] = {}
        for part in zip(windows.split(_WINDOWS_AT_ONCE), labels.split(_WINDOWS_AT_ONCE), strict=True):
            totals = {name: totals.get(name, 0) + sums for name, sums in super().measure(stage, *part).items()}
        return totals
