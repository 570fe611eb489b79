"""A small synthetic corpus, written as real media files so that it takes the same path as real recordings."""

import hashlib
import json
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Annotated

from pydantic import Field

from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.utterance import Utterance
from fl_aver.errors import UserError
from fl_aver.files import write_json
from fl_aver.hashing import random_stream
from fl_aver.progress import track
from fl_aver.settings import settings

# Raise this whenever the voices or the faces change.
GENERATOR_VERSION = 2

WORDS = {
    "anger": ("furious", "angry", "outraged"),
    "disgust": ("disgusted", "sickened", "revolted"),
    "fear": ("afraid", "scared", "terrified"),
    "happiness": ("happy", "delighted", "glad"),
    "sadness": ("sad", "miserable", "heartbroken"),
    "surprise": ("surprised", "amazed", "astonished"),
    "neutral": ("unmoved", "indifferent", "fine"),
}
VAGUE_WORDS = ("speechless", "shaken", "moved")
OPENINGS = ("I am", "I feel", "We are", "Honestly, I was", "It leaves me", "They made me")
TOPICS = ("news", "letter", "result", "visit", "dinner", "trip", "meeting", "parcel", "noise", "plan", "call", "film")
TIMES = ("today", "tonight", "this week", "on Monday", "last night", "this morning", "at work", "at home")


@settings
class Demo(Corpus):
    title = "Synthetic demo corpus"
    licence = "MIT"
    synthetic = True
    caveats = ("The voices, faces and sentences are generated. Scores on them say nothing about real recordings.",)

    speaker_count: Annotated[int, Field(ge=1, le=1000)] = 6
    takes: Annotated[int, Field(ge=1, le=100)] = 5

    @property
    def made(self) -> list[str]:
        """Neutral takes are made only where `emotions` names them."""
        return [emotion for emotion in WORDS if emotion != "neutral" or emotion in (self.emotions or ())]

    @property
    def folder(self) -> Path:
        if self.root is None:
            raise UserError("The demo corpus needs a folder to be written to. Set dataset.root.")
        size = f"{self.speaker_count}x{len(self.made)}x{self.takes}"
        return self.root.expanduser().absolute() / f"synthetic-v{GENERATOR_VERSION}-{size}"

    def read(self) -> Iterator[Utterance]:
        utterances = []
        for number, emotion, take in product(range(self.speaker_count), self.made, range(self.takes)):
            speaker = f"{number + 1:02}"
            name = f"{speaker}/{emotion}/take{take + 1}"
            path, text = self.folder / f"{name}.mp4", _sentence(name, emotion)
            utterances.append(
                Utterance(id=name, speaker=speaker, emotion=emotion, audio=path, video=(path,), text=text)
            )
        try:
            _complete(self.folder, utterances)
        except OSError as error:
            raise UserError(
                f"Cannot write the demo corpus to {self.folder}: {error.strerror}. Set cache_dir to a writable folder."
            ) from error
        yield from utterances


def _sentence(name: str, emotion: str) -> str:
    random = random_stream("demo text", name)
    words = WORDS[emotion] if random.random() < 0.7 else VAGUE_WORDS
    return "{} {} about the {} {}.".format(*map(random.choice, (OPENINGS, words, TOPICS, TIMES)))


def _complete(folder: Path, utterances: list[Utterance]) -> None:
    """Writes each clip that is absent or no longer matches its checksum."""
    record = folder / ".checksums.json"
    if not _lacking(record, utterances):
        return
    from filelock import FileLock

    from fl_aver.corpus.demo_takes import write_take

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / ".lock"):
        if lacking := _lacking(record, utterances):
            for utterance in track(lacking, "Writing the synthetic demo corpus", len(lacking)):
                write_take(utterance)
            write_json(record, {utterance.id: _checksum(utterance) for utterance in utterances})


def _lacking(record: Path, utterances: list[Utterance]) -> list[Utterance]:
    try:
        known = dict(json.loads(record.read_bytes()))
    except FileNotFoundError, ValueError, TypeError:
        return utterances
    return [each for each in utterances if not each.video[0].is_file() or known.get(each.id) != _checksum(each)]


def _checksum(utterance: Utterance) -> str:
    return hashlib.sha256(utterance.video[0].read_bytes()).hexdigest()
