"""Times in a recording, as people type them and as spreadsheets save them."""

import re
from collections.abc import Iterable
from pathlib import Path

from fl_aver.corpus.names import folded
from fl_aver.corpus.utterance import NO_SPEAKER, UNLABELLED, Span, Utterance

# A span that is shorter was given in another unit, or made by a slip of the mouse.
SHORTEST_SPAN = 0.05

_CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?) ?([ap]m)?", re.ASCII)
_THOUSANDS = {mark: re.compile(rf"[1-9]\d{{0,2}}([{other} ']\d{{3}})+(\{mark}\d*)?") for mark, other in (".,", ",.")}
_NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)(e[+-]?\d{1,2})?", re.ASCII)


def decimal_mark(cells: Iterable[str]) -> str:
    """That of a table's times. 1,234 could be either, so it counts only where no other cell tells."""
    numbers = [cell for cell in map(_plain, cells) if ":" not in cell and re.search("[.,]", cell)]
    telling = [cell for cell in numbers if not re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", cell)] or numbers
    marks = [re.findall("[.,]", cell)[-1] for cell in telling]
    return max(".,", key=marks.count)


def span_of(start: str, end: str, mark: str = ".") -> Span | None:
    """None where both are empty. Raises ValueError with the reason."""
    if not start and not end:
        return None
    return checked_span(_seconds(start, "start", mark), _seconds(end, "end", mark))


def checked_span(start: float, end: float) -> Span:
    if end <= start:
        raise ValueError(f"it ends at {end:g} s, which is not after its start at {start:g} s")
    if end - start < SHORTEST_SPAN:
        raise ValueError(f"it lasts only {end - start:.3g} s; give times in seconds or as h:mm:ss.fff")
    return Span(round(start, 6), round(end, 6))


def span_take(path: Path, span: Span, speaker: str = "", text: str = "") -> Utterance:
    """An unlabelled span of one file."""
    who, said = speaker or NO_SPEAKER, text or None
    return Utterance(id=str(span), speaker=who, emotion=UNLABELLED, audio=path, video=(path,), text=said, span=span)


def _plain(cell: str) -> str:
    return folded(cell).removesuffix("s").strip().replace("\u2019", "'")


def _seconds(cell: str, column: str, mark: str) -> float:
    text = _plain(cell)
    if clock := _CLOCK.fullmatch(text):
        hours = int(clock[1] or 0)
        # A spreadsheet shows the first hour as 12 AM.
        hours = hours % 12 + 12 * (clock[4] == "pm") if clock[4] else hours
        return 3600 * hours + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    if _THOUSANDS[mark].fullmatch(text):
        text = re.sub(rf"[^\d{mark}]", "", text)
    if _NUMBER.fullmatch(text := text.replace(",", ".")):
        return float(text)
    raise ValueError(
        f"its {column} '{cell}' is not a time in seconds or as h:mm:ss.fff" if cell else f"has no {column}"
    )
