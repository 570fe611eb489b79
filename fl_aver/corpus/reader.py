"""What a corpus reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.utterance import Skipped, Utterance
from fl_aver.settings import Plugin, settings


@settings
class Corpus(Plugin, ABC):
    """Lists utterances. Selection, checks and the removal of copies are left to `load_corpus`."""

    title: ClassVar[str]
    licence: ClassVar[str] = "not stated"
    synthetic: ClassVar[bool] = False
    # What every report on this corpus must tell its reader.
    caveats: ClassVar[tuple[str, ...]] = ()

    root: Path | None = None
    emotions: tuple[str, ...] | None = None
    speakers: tuple[str, ...] | None = None

    @abstractmethod
    def read(self) -> Iterator[Utterance | Skipped]: ...
