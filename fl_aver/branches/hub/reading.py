"""Which layers of which model are read, and how. The three modalities' front ends share this."""

from dataclasses import replace
from functools import lru_cache
from importlib.metadata import distributions
from operator import not_
from typing import TYPE_CHECKING, Annotated, ClassVar, Self

import numpy as np
from pydantic import Field

from fl_aver.branches.hub.blueprint import Blueprint, read_blueprint
from fl_aver.branches.hub.files import weight_files
from fl_aver.branches.hub.layout import Layout, Reads, Statistic
from fl_aver.errors import UserError
from fl_aver.features.front_end import Arithmetic, FrontEnd, Precision
from fl_aver.hashing import digest, file_digest
from fl_aver.processor import offers_bfloat16
from fl_aver.settings import plain, settings

if TYPE_CHECKING:
    from torch import nn

_LIBRARIES = ("peft", "timm", "tokenizers", "transformers")


@settings
class HubFrontEnd(FrontEnd):
    dtype: ClassVar[str] = "float16"

    weights: str
    layers: tuple[int, ...] | None
    cached_layers: int | None
    reads: Reads
    pooling: tuple[Statistic, ...]
    tuned_layers: int
    precision: Precision
    saved: Annotated[Blueprint | None, Field(exclude_if=not_)]

    @property
    def blueprint(self) -> Blueprint:
        return self.saved or read_blueprint(self.weights, self.modality)

    @property
    def layout(self) -> Layout:
        widths = self._widths()
        depth = len(widths)
        # Speech models know most of a voice halfway up.
        chosen = self.layers or (-(-depth // 2) if self.modality == "audio" else depth,)
        if chosen[-1] > depth:
            raise UserError(f"'{self.weights}' has {depth} layers. Choose {self.modality}.layers from 1 to {depth}.")
        features = tuple(len(self.pooling) * widths[layer - 1] for layer in chosen)
        tuned = range(max(chosen[-1] - self.tuned_layers, 0) + 1, chosen[-1] + 1)
        return Layout(self.blueprint, chosen, features, tuned, self.reads, self.pooling)

    @property
    def arithmetic(self) -> Arithmetic:
        return "bfloat16" if self.precision == "auto" and offers_bfloat16() else "float32"

    def encoder(self, pretrained: bool = True) -> nn.Module:
        from fl_aver.branches.hub.encoder import Encoder
        from fl_aver.branches.hub.libraries import explaining

        with explaining(self.weights):
            return Encoder(self.layout, self.weights if pretrained else None)

    def weights_digest(self) -> str:
        versions = [found.version for name in _LIBRARIES for found in distributions(name=name)]
        return digest(plain(self.blueprint), [file_digest(path) for path in weight_files(self.weights)], versions)

    def cached_as(self) -> Self:
        """All layers, so that a sweep over them runs the encoder once."""
        if self.tuned_layers:
            return self
        depth = len(self._widths())
        last = max(min(self.cached_layers or depth, depth), self.layout.chosen[-1])
        return replace(self, layers=tuple(range(1, last + 1)), cached_layers=None)

    def from_cached(self, windows: np.ndarray) -> np.ndarray:
        return windows.take(_columns(self), axis=1)

    def _widths(self) -> tuple[int, ...]:
        from fl_aver.branches.hub.libraries import explaining, widths

        with explaining(self.weights):
            return widths(self.blueprint.config, self.reads == "units")


@lru_cache(maxsize=16)
def _columns(front_end: HubFrontEnd) -> np.ndarray:
    cached = front_end.cached_as().layout
    layers = np.repeat(cached.chosen, cached.widths)[cached.interleaving]
    return np.flatnonzero(np.isin(layers, front_end.layout.chosen))
