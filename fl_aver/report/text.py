"""How much room text takes, and how to make it fit. Widths are in ems, and err on the wide side for usual fonts."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, lru_cache

ELLIPSIS = "\N{HORIZONTAL ELLIPSIS}"


@cache
def _char_width(char: str) -> float:
    if unicodedata.combining(char):
        return 0
    if unicodedata.east_asian_width(char) in "WF" or char in "MW@…—ЖФШЩЫЮМ":
        return 1.05
    if char in "mw%&#жмфшщыюæœ":
        return 0.85
    if char in "fijlrtI .,:;!'|()[]-":
        return 0.39 if char.isalpha() or char in "()" else 0.34
    if char.isupper() or char in "+=<>~":
        return 0.79
    return 0.56 if char.isascii() else 0.64


@lru_cache(maxsize=4096)
def width(text: str) -> float:
    return sum(map(_char_width, text))


def _head(text: str, room: float, measure: Callable[[str], float] = width) -> str:
    """The longest start that fits."""
    for length, char in enumerate(text):
        if (room := room - measure(char)) < -1e-9:
            return text[:length]
    return text


def shortened(text: str, room: float) -> str:
    """Cut in the middle, since long names tend to differ at their ends."""
    if width(text) <= room + 1e-9:
        return text
    head = _head(text, (room - width(ELLIPSIS)) / 2)
    return head + ELLIPSIS + _head(text[::-1], room - width(head + ELLIPSIS))[::-1]


def distinct(names: Sequence[str], room: float) -> list[str]:
    """Shortened to fit. Names that this makes equal get their number in the list."""
    short = [shortened(name, room) for name in names]
    if all(count == 1 for count in Counter(dict(zip(names, short, strict=True)).values()).values()):
        return short
    return [
        name if name == cut else f"{number}. " + shortened(name, room - width(f"{number}. "))
        for number, (name, cut) in enumerate(zip(names, short, strict=True), 1)
    ]


def pieces(word: str, room: float, measure: Callable[[str], float] = width, after: str = "./_-=") -> list[str]:
    """A word in parts that each fit on a line, broken `after` one of these signs if there is one."""
    parts = []
    while word:
        head = _head(word, room, measure) or word[0]
        sign = max(map(head.rfind, after), default=-1)
        parts.append(head[: sign + 1] if head != word and sign > 0 else head)
        word = word[len(parts[-1]) :]
    return parts


def wrapped(text: str, room: float, measure: Callable[[str], float] = width) -> list[str]:
    lines: list[str] = []
    for part in (piece for word in text.split() for piece in pieces(word, room, measure)):
        if lines and measure(f"{lines[-1]} {part}") <= room + 1e-9:
            lines[-1] += f" {part}"
        else:
            lines.append(part)
    return lines
