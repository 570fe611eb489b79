"""Speech through the first layers of Whisper's encoder, averaged over time."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np

from fl_aver.corpus.utterance import Modality
from fl_aver.errors import UserError
from fl_aver.features.front_end import Arithmetic, FrontEnd, NoSignal, Precision, Recording, copy_streams
from fl_aver.features.mel import log_mel
from fl_aver.features.pretrained import pretrained_digest
from fl_aver.features.speech import levelled, trim_to_speech
from fl_aver.features.voice import likeliest_speech
from fl_aver.settings import settings

if TYPE_CHECKING:
    from torch import nn

WhisperSize = Literal["tiny", "base", "small"]

RATE = 16_000
BANDS = 80
# Attention costs the square of a window's length, so longer speech is cut into equal windows.
LONGEST_SECONDS = 8
WIDTHS = {"tiny": 384, "base": 512, "small": 768}
DEPTHS = {"tiny": 4, "base": 6, "small": 12}


def whisper_input(samples: np.ndarray, bands: int = BANDS) -> np.ndarray:
    """The spectrogram that Whisper was trained on, without its padding to 30 seconds."""
    return (log_mel(samples, RATE, fft=400, hop=160, bands=bands)[:, :-1] + 4) / 4


@settings
class Speech(FrontEnd):
    """The speech in a recording, at one loudness and in windows, for any encoder."""

    modality: ClassVar[Modality] = "audio"

    voice_detector: bool
    copies: int

    @abstractmethod
    def prepared(self, window: np.ndarray) -> np.ndarray:
        """The encoder's input for these samples."""

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """One batch for each window."""
        return self._batches(recording.sound(RATE), recording)

    def cut_copies(self, recording: Recording) -> Iterator[np.ndarray]:
        from fl_aver.branches.whisper.perturbation import perturbed

        samples = recording.sound(RATE)
        for random in copy_streams(samples, self.copies):
            # A copy that is drowned is left out, and its take is kept.
            with suppress(NoSignal):
                yield from self._batches(perturbed(samples, RATE, random), recording)

    def _batches(self, samples: np.ndarray, recording: Recording) -> Iterator[np.ndarray]:
        """`samples` are the recording's own, or a copy's, which has its speech in the same place."""
        voiced = likeliest_speech(recording) if self.voice_detector else []
        speech = levelled(trim_to_speech(samples, RATE, voiced), RATE)
        for window in np.array_split(speech, math.ceil(len(speech) / (LONGEST_SECONDS * RATE))):
            yield self.prepared(window)[None]


@settings
class WhisperSummary(Speech):
    gpu_batch: ClassVar[int] = 16
    # Whole seconds.
    gpu_padding: ClassVar[int] = 100

    size: WhisperSize
    weights: str
    layers: int
    pooled_layers: int
    precision: Precision

    def __post_init__(self) -> None:
        if not self.pooled_layers <= self.layers <= DEPTHS[self.size]:
            raise UserError(
                f"Whisper {self.size} has {DEPTHS[self.size]} layers. Set audio.layers ({self.layers}) to no more "
                f"than that, and audio.pooled_layers ({self.pooled_layers}) to no more than audio.layers."
            )

    @property
    def features(self) -> int:
        return 4 * WIDTHS[self.size] * self.pooled_layers

    @property
    def arithmetic(self) -> Arithmetic:
        return "int8" if self.precision == "auto" else "float32"

    def prepared(self, window: np.ndarray) -> np.ndarray:
        return whisper_input(window)

    def encoder(self, pretrained: bool = True) -> nn.Module:
        from fl_aver.branches.whisper.encoder import WhisperLayers

        encoder = WhisperLayers(BANDS, WIDTHS[self.size], self.layers, self.pooled_layers)
        if pretrained:
            encoder.load_pretrained(self.weights)
        return encoder

    def weights_digest(self) -> str:
        return pretrained_digest(self.weights)
