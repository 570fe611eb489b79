"""Speech, faces and text as a model by name expects them. All of it runs without PyTorch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from fl_aver.branches.face.front_end import Faces
from fl_aver.branches.hub.files import model_file
from fl_aver.branches.hub.reading import HubFrontEnd
from fl_aver.branches.minilm.front_end import TOKENIZER_FILE, read_tokenizer
from fl_aver.branches.whisper.front_end import RATE, Speech, whisper_input
from fl_aver.code_version import code_version
from fl_aver.features.front_end import NoSignal, Recording
from fl_aver.features.recognition import TextFrontEnd
from fl_aver.hashing import file_digest
from fl_aver.settings import settings

if TYPE_CHECKING:
    from tokenizers import Tokenizer

# Long enough for the convolutions that turn samples into steps.
_FEWEST_SAMPLES = RATE // 10


@settings
class HubSpeech(HubFrontEnd, Speech):
    # Hardly any two windows have one length, and padding changes what wav2vec 2.0's first layer normalises over.
    gpu_batch: ClassVar[int] = 1

    def prepared(self, window: np.ndarray) -> np.ndarray:
        if self.blueprint.normalise:
            window = (window - window.mean()) / np.sqrt(window.var() + 1e-7)
        window = np.pad(window.astype(np.float32), (0, max(_FEWEST_SAMPLES - len(window), 0)))
        return whisper_input(window, self.blueprint.bands) if self.blueprint.bands else window


@settings
class HubFaces(HubFrontEnd, Faces):
    gpu_batch: ClassVar[int] = 2

    def weights_digest(self) -> str:
        return super().weights_digest() + code_version(type(self.finder))


@settings
class HubWords(HubFrontEnd, TextFrontEnd):
    gpu_batch: ClassVar[int] = 16

    # A saved model's own copy.
    tokenizer: str | None = None

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """One batch of shape [1, tokens] per window."""
        first = _windowing(self.tokenizer, self.weights, self.blueprint.tokens).encode(self.text_of(recording))
        if all(first.special_tokens_mask):
            raise NoSignal("no text")
        for window in (first, *first.overflowing):
            yield np.array([window.ids], np.int64)

    def weights_digest(self) -> str:
        return super().weights_digest() + file_digest(self.assets()[TOKENIZER_FILE])

    def assets(self) -> dict[str, Path]:
        return {TOKENIZER_FILE: model_file(self.weights, [TOKENIZER_FILE])}

    def with_assets(self, assets: Mapping[str, Path]) -> Self:
        return replace(self, tokenizer=str(assets[TOKENIZER_FILE]))


@lru_cache(maxsize=4)
def _windowing(copy: str | None, weights: str, tokens: int) -> Tokenizer:
    tokenizer = read_tokenizer(Path(copy) if copy else model_file(weights, [TOKENIZER_FILE]), "text.weights")
    tokenizer.enable_truncation(tokens)
    return tokenizer
