"""Text through a frozen MiniLM sentence encoder, with its own public vocabulary."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from fl_aver.errors import UserError
from fl_aver.features.front_end import NoSignal, Recording
from fl_aver.features.pretrained import pretrained_digest, pretrained_file
from fl_aver.features.recognition import TextFrontEnd
from fl_aver.settings import settings

if TYPE_CHECKING:
    from tokenizers import Tokenizer
    from torch import nn

WIDTH = 384
LAYERS = 6
# The mean and the maximum, of the embeddings and of every second layer.
FEATURES = 2 * (1 + LAYERS // 2) * WIDTH
TOKENIZER_FILE = "tokenizer.json"
_LONGEST_TOKENS = 126


def read_tokenizer(path: Path, setting: str) -> Tokenizer:
    from tokenizers import Tokenizer

    try:
        tokenizer = Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises no narrower type.
        raise UserError(
            f"{path} is not a tokenizer. Set {setting} to a model on the hub, or a folder with its {TOKENIZER_FILE}."
        ) from error
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return tokenizer


@lru_cache(maxsize=2)
def _tokenizer(source: str) -> Tokenizer:
    return read_tokenizer(pretrained_file(source, TOKENIZER_FILE), "text.tokenizer")


@settings
class MiniLmSummary(TextFrontEnd):
    dtype: ClassVar[str] = "float16"
    gpu_batch: ClassVar[int] = 16

    weights: str
    tokenizer: str

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """One batch of shape [1, tokens] per window."""
        first, *tokens, last = _tokenizer(self.tokenizer).encode(self.text_of(recording)).ids
        if not tokens:
            raise NoSignal("no text")
        for part in np.array_split(np.array(tokens), -(-len(tokens) // _LONGEST_TOKENS)):
            yield np.array([[first, *part, last]], np.int64)

    def encoder(self, pretrained: bool = True) -> nn.Module:
        from fl_aver.branches.minilm.encoder import MiniLmLayers

        encoder = MiniLmLayers(WIDTH, LAYERS)
        if pretrained:
            encoder.load_pretrained(self.weights)
        return encoder

    def weights_digest(self) -> str:
        return pretrained_digest(self.weights) + pretrained_digest(self.tokenizer, TOKENIZER_FILE)

    def assets(self) -> dict[str, Path]:
        return {TOKENIZER_FILE: pretrained_file(self.tokenizer, TOKENIZER_FILE)}

    def with_assets(self, assets: Mapping[str, Path]) -> Self:
        return replace(self, tokenizer=str(assets[TOKENIZER_FILE]))
