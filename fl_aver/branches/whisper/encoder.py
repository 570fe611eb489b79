"""The first layers of Whisper's encoder. Modules have the names that the published weights use."""

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional

from fl_aver.errors import UserError
from fl_aver.features.kernels import FusedConvolutions, HasKernels, Int8Linear
from fl_aver.features.pretrained import pretrained_file

_HEAD_WIDTH = 64
# It stays in float32. It has a few very large weights, and would cause as much error as all other layers together.
_SENSITIVE = "layers.0.self_attn."


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width, bias=False)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)

    def forward(self, steps: Tensor, mask: Tensor | None = None) -> Tensor:
        query, key, value = (
            project(steps).unflatten(2, (-1, _HEAD_WIDTH)).transpose(1, 2)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        attended = functional.scaled_dot_product_attention(query, key, value, None if mask is None else mask[:, None])
        return self.out_proj(attended.transpose(1, 2).flatten(2))


class _Layer(nn.Module):
    def __init__(self, width: int, last: bool) -> None:
        super().__init__()
        self.self_attn_layer_norm = nn.LayerNorm(width)
        self.self_attn = _Attention(width)
        self.final_layer_norm = nn.LayerNorm(width)
        self.fc1 = nn.Linear(width, 4 * width)
        # Nothing reads the last layer's output, only its hidden units.
        self.fc2 = None if last else nn.Linear(4 * width, width)

    def forward(self, steps: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        steps = steps + self.self_attn(self.self_attn_layer_norm(steps), mask)
        hidden = functional.gelu(self.fc1(self.final_layer_norm(steps)))
        return steps + self.fc2(hidden) if self.fc2 else steps, hidden


class WhisperLayers(HasKernels):
    """Maps spectrograms [N, bands, frames] to the time averages of the last layers' feed-forward hidden units."""

    frequencies: Tensor

    def __init__(self, bands: int, width: int, layers: int, pooled_layers: int) -> None:
        super().__init__()
        self.pooled_layers = pooled_layers
        self.conv1 = nn.Conv1d(bands, width, 3, padding=1)
        self.conv2 = nn.Conv1d(width, width, 3, stride=2, padding=1)
        self.layers = nn.ModuleList(_Layer(width, last=index == layers - 1) for index in range(layers))
        # Whisper's table of positions is these sinusoids.
        self.register_buffer("frequencies", torch.logspace(0, -4, width // 2), persistent=False)

    def forward(self, spectrograms: Tensor, lengths: Tensor | None = None) -> Tensor:
        """With `lengths`, each spectrogram ends after so many frames, and zeros follow."""
        frames, mask = functional.gelu(self.conv1(spectrograms)), None
        if lengths is not None:
            real = torch.arange(frames.shape[2], device=frames.device) < lengths[:, None, None]
            frames, mask = frames * real, real[..., ::2]
        steps = functional.gelu(self.conv2(frames)).transpose(1, 2)
        angles = torch.arange(steps.shape[1], device=steps.device)[:, None] * self.frequencies
        steps = steps + torch.cat([angles.sin(), angles.cos()], dim=1)
        means = []
        for layer in self.layers:
            steps, hidden = layer(steps, mask)
            means.append(hidden.float().mean(dim=1) if mask is None else (hidden * mask.mT).sum(1) / mask.sum(2))
        # Interleaved, so that any run of features draws on every pooled layer.
        return torch.stack(means[-self.pooled_layers :], dim=2).flatten(1)

    def use_kernels(self, int8: bool) -> None:
        for name, layer in list(self.named_modules()):
            if isinstance(layer, nn.Conv1d):
                self.set_submodule(name, FusedConvolutions(layer, (layer.in_channels, None)))
            elif int8 and isinstance(layer, nn.Linear) and not name.startswith(_SENSITIVE):
                self.set_submodule(name, Int8Linear(layer))

    def load_pretrained(self, weights: str) -> None:
        try:
            with safe_open(pretrained_file(weights), "pt") as file:
                self.load_state_dict({name: file.get_tensor(f"model.encoder.{name}") for name in self.state_dict()})
        except (SafetensorError, RuntimeError) as error:
            raise UserError(
                f"'{weights}' is not a safetensors file of a Whisper model of width {self.conv1.out_channels}. "
                "For a model of another kind or size, use audio=hub with this audio.weights; or else set audio.size."
            ) from error
