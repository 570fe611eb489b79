"""MiniLM, a small BERT. Modules have the names that the published weights use."""

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn
from torch.nn import functional

from fl_aver.errors import UserError
from fl_aver.features.pretrained import pretrained_file

_HEADS = 12
_EPSILON = 1e-12
_TABLES = {"word_embeddings": 30_522, "position_embeddings": 512, "token_type_embeddings": 2}


class _Residual(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.dense = nn.Linear(inputs, width)
        self.LayerNorm = nn.LayerNorm(width, _EPSILON)

    def forward(self, change: Tensor, tokens: Tensor) -> Tensor:
        return self.LayerNorm(tokens + self.dense(change))


class _Projections(nn.ModuleDict):
    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (project(tokens).unflatten(2, (_HEADS, -1)).transpose(1, 2) for project in self.values())
        return functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)


class _Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        projections = _Projections({name: nn.Linear(width, width) for name in ("query", "key", "value")})
        self.attention = nn.ModuleDict({"self": projections, "output": _Residual(width, width)})
        self.intermediate = nn.ModuleDict({"dense": nn.Linear(width, 4 * width)})
        self.output = _Residual(4 * width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.attention["output"](self.attention["self"](tokens), tokens)
        return self.output(functional.gelu(self.intermediate["dense"](tokens)), tokens)


class MiniLmLayers(nn.Module):
    """Maps token ids [N, tokens], without padding, to the mean and the maximum of every second layer's output."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.embeddings = nn.ModuleDict({name: nn.Embedding(rows, width) for name, rows in _TABLES.items()})
        self.embeddings["LayerNorm"] = nn.LayerNorm(width, _EPSILON)
        self.layer = nn.ModuleList(_Layer(width) for _ in range(layers))

    def forward(self, ids: Tensor) -> Tensor:
        words, positions, kinds, normalise = self.embeddings.values()
        places = torch.arange(ids.shape[1], device=ids.device)
        outputs = [normalise(words(ids) + positions(places) + kinds(torch.zeros_like(places)))]
        for layer in self.layer:
            outputs.append(layer(outputs[-1]))
        pooled = torch.cat(outputs[::2], dim=2)
        return torch.cat([pooled.mean(dim=1), pooled.amax(dim=1)], dim=1)

    def load_pretrained(self, weights: str) -> None:
        published = {name: f"encoder.{name}" if name.startswith("layer") else name for name in self.state_dict()}
        try:
            with safe_open(pretrained_file(weights), "pt") as file:
                self.load_state_dict({name: file.get_tensor(theirs) for name, theirs in published.items()})
        except (SafetensorError, RuntimeError) as error:
            raise UserError(f"'{weights}' is not a safetensors file of an English MiniLM of width 384.") from error
