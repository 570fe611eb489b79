"""Matching, spelling and ordering the names of speakers, emotions and clients."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from pathlib import PurePath

from fl_aver.corpus.utterance import grouped
from fl_aver.errors import UserError, suggestion

EMOTIONS = ("anger", "boredom", "calm", "contempt", "disgust", "fear", "happiness", "neutral", "sadness", "surprise")
FORMULA = r"'*[\s]*[=+\-@]"
_WITH_ZEROS = re.compile(r"^(\d+)[.,]0+$")


def printable(name: str) -> str:
    """A file's name may hold bytes that are no text, and that no report could be written with."""
    return name.encode(errors="backslashreplace").decode()


def escaped(line: str) -> str:
    """Also spells out control characters, which a terminal would obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in line)


def guarded(cell: str) -> str:
    """With an apostrophe in front if a spreadsheet would run it as a formula."""
    return f"'{cell}" if re.match(FORMULA, cell) else cell


def tidy(name: str) -> str:
    """Without stray spaces, and with accents encoded the same way on every system."""
    return " ".join(unicodedata.normalize("NFC", printable(name)).split())


def folded(name: str) -> str:
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def natural(name: str) -> tuple[list[str], str]:
    """A sort key that puts '2' before '10'."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name


def spelling_key(name: str) -> str:
    return folded(name).rstrip(".")


def speaker_key(name: str) -> str:
    """The same for 03, 3 and the 3.0 of a spreadsheet, and for P1, p01 and P_1."""
    key = _WITH_ZEROS.sub(r"\1", spelling_key(name))
    key = re.sub(r"(?<=[^\W\d_])[ _-]+(?=\d)", "", key)
    return re.sub(r"(?<!\d)0+(?=\d)", "", key)


def spellings(
    names: Iterable[str], standard: Collection[str] = (), key: Callable[[str], str] = spelling_key
) -> dict[str, str]:
    """One spelling for names that differ only in case, spaces or a full stop: the standard one, or the commonest."""
    counts = Counter(names)
    chosen: dict[str, str] = {}
    for shared, variants in grouped(counts, key).items():
        commonest = max(variants, key=lambda name: (not _WITH_ZEROS.fullmatch(name), counts[name], name))
        chosen |= dict.fromkeys(variants, shared if shared in standard else tidy(commonest))
    return chosen


def matching(
    wanted: Iterable[str], known: Collection[str], option: str, key: Callable[[str], str] = speaker_key
) -> set[str]:
    """The known names that a user means. An exact match comes first; after that '1' matches '01'."""
    near = grouped(known, key)
    found = set()
    for name in wanted:
        matches = [name] if name in known else near.get(key(name))
        if not matches:
            raise UserError(f"{option}: the corpus has no '{name}'. {suggestion(name, known)}")
        found.update(matches)
    return found


def shared_ending(one: PurePath, other: PurePath) -> int:
    """How many names at the ends of two paths are the same."""
    alike = [folded(a) == folded(b) for a, b in zip(reversed(one.parts), reversed(other.parts), strict=False)]
    return [*alike, False].index(False)


def some(items: Iterable[str], most: int = 12) -> str:
    """A list for a message, cut short if it is long."""
    listed = list(items)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
