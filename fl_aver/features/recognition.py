"""Speech recognition on this machine, for recordings that come without a transcript."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import ClassVar

import numpy as np

from fl_aver.corpus.utterance import Modality
from fl_aver.features.front_end import FrontEnd, NoSignal, Recording
from fl_aver.features.pretrained import pretrained_digest
from fl_aver.features.speech import levelled, trim_to_speech
from fl_aver.settings import settings

RATE = 16_000
NOT_INSTALLED = "Speech recognition is not installed. Add it with `pip install '.[speech]'`"
# Whisper hears 30 seconds at a time.
_LONGEST_SECONDS = 30
_ROW_BYTES = 64


def can_recognise() -> bool:
    return all(find_spec(package) for package in ("torch", "transformers"))


@settings
class Transcripts(FrontEnd):
    """The words of a recording, as rows of UTF-8 bytes, so that they are cached like any other feature."""

    modality: ClassVar[Modality] = "audio"
    dtype: ClassVar[str] = "uint8"

    weights: str
    language: str

    def transcribe(self, recording: Recording) -> str:
        # Whisper makes up words for silence, which is therefore never given to it.
        speech = levelled(trim_to_speech(recording.sound(RATE), RATE), RATE)

        from fl_aver.features.recogniser import recognise

        pieces = np.array_split(speech, -(-len(speech) // (_LONGEST_SECONDS * RATE)))
        text = " ".join(recognise(piece, RATE, self.weights, self.language) for piece in pieces)
        if not any(map(str.isalnum, text)):
            raise NoSignal("no words were heard")
        return text

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        encoded = np.frombuffer(self.transcribe(recording).encode(), np.uint8)
        yield np.pad(encoded, (0, -len(encoded) % _ROW_BYTES)).reshape(-1, _ROW_BYTES)

    @staticmethod
    def read(windows: np.ndarray) -> str:
        return windows.tobytes().rstrip(b"\0").decode()

    def weights_digest(self) -> str:
        return pretrained_digest(self.weights)


@settings
class TextFrontEnd(FrontEnd):
    """Reads a recording's transcript. Where there is none, `recogniser` listens to the sound."""

    modality: ClassVar[Modality] = "text"

    recogniser: str | None
    language: str

    @property
    def transcripts(self) -> Transcripts | None:
        return Transcripts(weights=self.recogniser, language=self.language) if self.recogniser else None

    def text_of(self, recording: Recording) -> str:
        try:
            return recording.text()
        except NoSignal:
            if not self.transcripts:
                raise
            if not can_recognise():
                # A model on a small device goes on with its other branches.
                raise NoSignal(f"no text. {NOT_INSTALLED}") from None
            return self.transcripts.transcribe(recording)
