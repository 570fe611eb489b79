"""One labelled take, and the groups of takes that the rest of the pipeline passes around."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

Modality = Literal["audio", "video", "text"]
Subset = Literal["train", "validation", "test"]

MODALITIES: tuple[Modality, ...] = ("audio", "video", "text")
SUBSETS: tuple[Subset, ...] = ("train", "validation", "test")
# What corpora call their subsets.
SUBSET_NAMES: dict[str, Subset] = {
    "train": "train",
    "training": "train",
    "validation": "validation",
    "valid": "validation",
    "val": "validation",
    "dev": "validation",
    "test": "test",
}


class Span(NamedTuple):
    """Seconds from the start of a recording."""

    start: float
    end: float

    def __str__(self) -> str:
        return f"{self.start:.3f}-{self.end:.3f}"


@dataclass(frozen=True, kw_only=True)
class Utterance:
    id: str
    speaker: str
    emotion: str
    audio: Path | None = None
    # One clip, or several still pictures in time order.
    video: tuple[Path, ...] = ()
    text: str | None = None
    # The part of the files that it is. None for all of them.
    span: Span | None = None
    # Whose vote `emotion` is, where a reader lists one take for each of several annotators.
    annotator: str | None = None
    # Set where the corpus itself names the holder, or has an official split.
    client: str | None = None
    subset: Subset | None = None
    # The corpus, site or side that lists it, if that keeps its copies. `select` fills it in.
    fixed_list: str | None = None
    # A digest of each modality that is present. `load_corpus` fills it in.
    content: Mapping[Modality, str] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True)
class Listing:
    utterances: tuple[Utterance, ...]
    skipped: tuple[Skipped, ...] = ()
    # What was decided in reading, as sentences for `inspect` and the report. They may name speakers and labels.
    notes: tuple[str, ...] = ()
    # The labels given to each take that several annotators judged, by its id. Ties are among them.
    votes: Mapping[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Holding:
    """What one client holds in one fold."""

    train: tuple[Utterance, ...]
    validation: tuple[Utterance, ...]
    test: tuple[Utterance, ...]

    def subset(self, name: Subset) -> tuple[Utterance, ...]:
        return getattr(self, name)

    @property
    def utterances(self) -> tuple[Utterance, ...]:
        return self.train + self.validation + self.test


# The speaker of every utterance in a corpus that names none.
NO_SPEAKER = "unknown"
# The emotion of a take that has no label.
UNLABELLED = ""


def names_speakers(utterances: Iterable[Utterance]) -> bool:
    return any(utterance.speaker != NO_SPEAKER for utterance in utterances)


def grouped[T, K](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items of each key, in the order in which they came."""
    groups: dict[K, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
