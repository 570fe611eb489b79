"""What a corpus reader provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import field
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.plain_yaml import NameMap
from fl_aver.corpus.utterance import Listing, Skipped, Utterance
from fl_aver.errors import UserError
from fl_aver.settings import Plugin, settings


@settings
class Corpus(Plugin, ABC):
    """Lists utterances. Selection, checks and the removal of copies are left to `load_corpus`."""

    title: ClassVar[str]
    licence: ClassVar[str] = "not stated"
    synthetic: ClassVar[bool] = False
    # What every report on this corpus must tell its reader.
    caveats: ClassVar[tuple[str, ...]] = ()
    # True where the makers have fixed the list of utterances, so that copies among them must stay.
    keeps_copies: ClassVar[bool] = False
    # Shown when the root is missing or holds nothing usable.
    how_to_get: ClassVar[str] = ""

    root: Path | None = None
    emotions: tuple[str, ...] | None = None
    speakers: tuple[str, ...] | None = None
    # From a label to its class. None leaves the label out.
    labels: NameMap | None = field(default=None, hash=False)

    @abstractmethod
    def read(self) -> Iterator[Utterance | Skipped | Listing]:
        """A corpus that is made of others yields a listing for each, whose names are taken as they are."""

    def remarks(self, utterances: Sequence[Utterance]) -> tuple[str, ...]:
        """What the user should check about the way in which these were read."""
        return ()

    def located(self) -> Path:
        """The root, once it is known to exist."""
        if self.root is None:
            raise UserError(f"{self.title} needs dataset.root=PATH. {self.how_to_get}".strip())
        root = self.root.expanduser().absolute()
        if not root.exists():
            raise UserError(f"dataset.root '{self.root}' does not exist. {self.how_to_get}".strip())
        return root
