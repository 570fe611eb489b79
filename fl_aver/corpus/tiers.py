"""The tiers of a Praat TextGrid or an ELAN file."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fl_aver.corpus.names import folded, spelling_key
from fl_aver.corpus.table import read_text
from fl_aver.corpus.tree import suffix
from fl_aver.corpus.utterance import grouped
from fl_aver.errors import UserError, suggestion

ANNOTATIONS = frozenset({".textgrid", ".eaf"})

# Such a word says what a tier holds, as in emotion@anna, and not whose it is.
_KIND = re.compile(
    r"(?<![^\W_])(emotions?|emo|affect|labels?|default(-\d+)?|(rater|annotator|coder)[ _-]?[^\W_]*)(?![^\W_])", re.I
)
_MOST_LABELS = 12


class Interval(NamedTuple):
    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Tier:
    name: str
    # Those that hold a text.
    intervals: tuple[Interval, ...]
    # What ELAN's attribute of a tier says, if anything.
    participant: str = ""
    # The uppermost tier that it depends on.
    parent: str = ""

    @property
    def speaker(self) -> str:
        """Empty where the tier's name only says what it holds."""
        return self.participant.strip() or _KIND.sub("", self.parent or self.name).strip(" _-@.:()[]")


def read_tiers(path: Path, recording: Path | None = None) -> list[Tier]:
    """The tiers that have intervals, with times counted from the start of `recording`."""
    program, read = ("ELAN", _elan) if suffix(path) == ".eaf" else ("Praat", _praat)
    try:
        return [tier for tier in read(path, recording) if tier.intervals]
    # The libraries raise whatever their parsing runs into, and plain Exception too.
    except Exception as error:
        raise UserError(f"Cannot read '{path}'. Open it in {program} and save it again, as a text file.") from error


def named_tiers(tiers: Sequence[Tier], wanted: Iterable[str], option: str) -> set[str]:
    """The names that a user means, with * for any text."""
    names, chosen = {tier.name for tier in tiers}, set()
    for form in wanted:
        if not (found := {name for name in names if form == name or fnmatchcase(folded(name), folded(form))}):
            raise UserError(f"{option}: no tier '{form}' has intervals. {suggestion(form, names)}")
        chosen |= found
    return chosen


def emotion_tiers(tiers: Sequence[Tier], known: Collection[str]) -> set[str]:
    """The names of those that hold known labels, or failing that a few texts that recur, unlike words and phones."""
    texts = {
        name: [spelling_key(interval.text) for tier in namesakes for interval in tier.intervals]
        for name, namesakes in grouped(tiers, lambda tier: tier.name).items()
    }
    # A transcript may hold the word 'happy' too, but not often.
    labelled = {name for name, own in texts.items() if 4 * sum(text in known for text in own) >= len(own)}
    return labelled or {name for name, own in texts.items() if len(set(own)) <= min(len(own) / 2, _MOST_LABELS)}


def _praat(path: Path, _: Path | None) -> list[Tier]:
    from praatio.utilities.textgrid_io import parseTextgridStr

    tiers = parseTextgridStr("\n".join([*read_text(path).splitlines(), ""]))["tiers"]
    if not tiers:
        raise ValueError("no tiers")
    return [
        Tier(tier["name"], tuple(Interval(float(start), float(end), text) for start, end, text in tier["entries"]))
        for tier in tiers
        if tier["class"] == "IntervalTier"
    ]


def _elan(path: Path, recording: Path | None) -> list[Tier]:
    from pympi.Elan import Eaf

    document = Eaf(path, suppress_version_warning=True)
    origin = _origin(document, recording)
    tiers = []
    for name, (aligned, referring, attributes, _) in document.tiers.items():
        timed = [(_times(document, key), values[2]) for key, values in aligned.items()]
        timed += [(_times(document, key), values[1]) for key, values in referring.items()]
        intervals = [
            Interval((start + origin) / 1000, (end + origin) / 1000, text.strip())
            for (start, end), text in timed
            if text.strip() and None not in (start, end)
        ]
        top = name
        for _ in document.tiers:
            top = document.tiers[top][2].get("PARENT_REF", top)
        participant = attributes.get("PARTICIPANT") or document.tiers[top][2].get("PARTICIPANT", "")
        tiers.append(Tier(name, tuple(sorted(intervals)), participant, "" if top == name else top))
    return tiers


def _times(document: Any, annotation: str) -> tuple[Any, Any]:
    """In milliseconds. An annotation that refers to another has that one's times."""
    for _ in document.tiers:
        aligned, referring, *_ = document.tiers[document.annotations[annotation]]
        if annotation in aligned:
            return document.timeslots[aligned[annotation][0]], document.timeslots[aligned[annotation][1]]
        annotation = referring[annotation][0]
    return None, None


def _origin(document: Any, recording: Path | None) -> int:
    """Where in the recording ELAN's time line starts, if its media were synchronised."""
    for media in document.media_descriptors:
        if recording and unquote(media.get("MEDIA_URL", "")).replace("\\", "/").endswith(f"/{recording.name}"):
            return int(media.get("TIME_ORIGIN", 0))
    return 0
