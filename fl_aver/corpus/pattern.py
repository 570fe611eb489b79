"""`dataset.pattern`: where the speaker and the emotion stand in a file's path."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import product
from pathlib import PurePath

from fl_aver.corpus.labels import EMOTION_WORDS
from fl_aver.corpus.tree import PICTURES, RECORDINGS
from fl_aver.errors import UserError, suggestion

_FIELDS = ("{speaker}", "{emotion}")
_PARTS = re.compile(r"(\{[^{}]*\}|\*\*/|\*+)")
_ANY = "[^/]+?"


class Pattern:
    """Where a path fits in several ways, a known label wins, and then fields that hold no separator."""

    def __init__(self, text: str, labels: Iterable[str] = ()) -> None:
        text = unicodedata.normalize("NFC", text).replace("\\", "/").removeprefix("./").lstrip("/")
        self._has_suffix = text.lower().endswith(tuple(RECORDINGS | PICTURES))
        self._parts = [part for part in _PARTS.split(text.removesuffix(".*")) if part]
        for part in self._parts:
            if part not in _FIELDS and {"{", "}"} & set(part):
                raise UserError(
                    f"dataset.pattern cannot hold '{part}'; * stands for any other text. {suggestion(part, _FIELDS)}"
                )
        known = "|".join(map(re.escape, sorted({*EMOTION_WORDS, *labels}, key=len, reverse=True)))
        emotions = (rf"(?<![^\W\d_])(?:{known})(?![^\W\d_])", None, _ANY)
        self._forms = [self._compiled(emotion, speaker) for emotion, speaker in product(emotions, (None, _ANY))]
        self._long_label = self._compiled(_ANY, None)

    def match(self, path: PurePath) -> dict[str, str] | None:
        """The fields of a path below the root, or None if it does not fit."""
        text = self._text(path)
        return next((found.groupdict() for form in self._forms if (found := form.fullmatch(text))), None)

    def shortest_speaker(self, path: PurePath) -> str | None:
        """The speaker, if the words that follow their name belong to the rest of the path."""
        found = self._long_label.fullmatch(self._text(path))
        return found.groupdict().get("speaker") if found else None

    def _text(self, path: PurePath) -> str:
        return unicodedata.normalize("NFC", (path if self._has_suffix else path.with_suffix("")).as_posix())

    def _compiled(self, emotion: str | None, speaker: str | None) -> re.Pattern[str]:
        pieces = []
        for index, part in enumerate(self._parts):
            if part in self._parts[:index] and part in _FIELDS:
                pieces.append(f"(?P={part[1:-1]})")
            elif part in _FIELDS:
                form = (emotion if part == "{emotion}" else speaker) or self._one_word(index)
                pieces.append(f"(?P<{part[1:-1]}>{form})")
            elif part.startswith("*"):
                pieces.append("(?:[^/]+/)*?" if part == "**/" else "[^/]*?")
            else:
                pieces.append(re.escape(part))
        return re.compile("".join(pieces), re.IGNORECASE)

    def _one_word(self, index: int) -> str:
        """A field runs up to the separators beside it. With none, it is a run of letters or of digits."""
        before, after = ["/", *self._parts, "/"][index : index + 3 : 2]
        if _PARTS.fullmatch(after) or (_PARTS.fullmatch(before) and before != "**/"):
            return r"[^\W\d_]+|\d+"
        separators = "".join(letter for letter in (before[-1], after[0]) if not letter.isalnum())
        return f"[^/{re.escape(separators)}]+"
