"""Words as rows of a fixed table, found by hashing. No vocabulary is built from anyone's text."""

import re
import unicodedata
import zlib
from collections.abc import Iterator
from typing import ClassVar

import numpy as np

from fl_aver.features.front_end import NoSignal, Recording
from fl_aver.features.recognition import TextFrontEnd
from fl_aver.settings import settings

TABLE_ROWS = 2**15
WORDS = 32
PADDING = 0
_STEM_LETTERS = 5
_WORD = re.compile(r"\w+(?:'\w+)*|\S")


def _row(word: str) -> int:
    return 1 + zlib.crc32(word.encode()) % (TABLE_ROWS - 1)


@settings
class HashedWords(TextFrontEnd):
    dtype: ClassVar[str] = "int32"

    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """One batch of shape [windows, 32, 2]. Each word has a row of its own, and one that it shares with its stem."""
        text = unicodedata.normalize("NFKC", self.text_of(recording)).casefold()
        if not (words := _WORD.findall(text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'"))):
            raise NoSignal("no text")
        rows = np.array([(_row(word), _row(f"{word[:_STEM_LETTERS]} ")) for word in words], np.int32)
        parts = np.array_split(rows, -(-len(rows) // WORDS))
        yield np.stack([np.pad(part, ((0, WORDS - len(part)), (0, 0)), constant_values=PADDING) for part in parts])
