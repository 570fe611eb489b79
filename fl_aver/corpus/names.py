"""Matching, spelling and ordering the names of speakers, emotions and clients."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

from fl_aver.corpus.utterance import grouped
from fl_aver.errors import UserError, suggestion

EMOTIONS = ("anger", "boredom", "calm", "contempt", "disgust", "fear", "happiness", "neutral", "sadness", "surprise")


def printable(name: str) -> str:
    """A file's name may hold bytes that are no text, and that no report could be written with."""
    return name.encode(errors="backslashreplace").decode()


def escaped(line: str) -> str:
    """Also spells out control characters, which a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def tidy(name: str) -> str:
    """Without stray spaces, and with accents encoded the same way on every system."""
    return " ".join(unicodedata.normalize("NFC", printable(name)).split())


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def natural(name: str) -> tuple[list[str], str]:
    """A sort key that puts '2' before '10'."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name


def spellings(names: Iterable[str], standard: Collection[str] = ()) -> dict[str, str]:
    """One spelling for names that differ only in case, spaces or a full stop: the standard one, or the commonest."""
    counts = Counter(names)
    chosen: dict[str, str] = {}
    for key, variants in grouped(counts, lambda name: folded(name).rstrip(".")).items():
        commonest = max(variants, key=lambda name: (counts[name], name))
        chosen |= dict.fromkeys(variants, key if key in standard else tidy(commonest))
    return chosen


def matching(wanted: Iterable[str], known: Collection[str], option: str) -> set[str]:
    """The known names that a user means. An exact match comes first; after that '1' matches '01'."""
    near = grouped(known, _loose)
    found = set()
    for name in wanted:
        matches = [name] if name in known else near.get(_loose(name))
        if not matches:
            raise UserError(f"{option}: the corpus has no '{name}'. {suggestion(name, known)}")
        found.update(matches)
    return found


def _loose(name: str) -> str:
    name = folded(name)
    return name.lstrip("0") if name.isdigit() else name
