"""Long recordings, each with a Praat TextGrid or an ELAN file of the same name."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from fl_aver.corpus.labels import known_labels
from fl_aver.corpus.names import folded, natural, some, tidy
from fl_aver.corpus.pattern import Pattern
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.tiers import ANNOTATIONS, Tier, emotion_tiers, named_tiers, read_tiers
from fl_aver.corpus.times import checked_span
from fl_aver.corpus.tree import RECORDINGS, Tree, scan, suffix, take_of
from fl_aver.corpus.utterance import NO_SPEAKER, Skipped, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.settings import settings


class _Annotation(NamedTuple):
    path: Path
    recordings: list[Path]
    tiers: list[Tier]


@settings
class Annotated(Corpus):
    title: ClassVar[str] = "Annotated recordings"
    how_to_get: ClassVar[str] = "It is a folder of recordings, each with a .TextGrid or an .eaf of the same name."

    # The tiers that hold emotions; * is any text. None takes those whose texts look like emotions.
    tiers: tuple[str, ...] | None = None
    # Where {speaker} stands in a recording's path, for tiers that are not named after their speakers.
    pattern: str | None = None

    def __post_init__(self) -> None:
        if self.pattern and "{speaker}" not in self.pattern:
            raise UserError("dataset.pattern says where {speaker} stands in a recording's path, as in {speaker}_*.")
        Pattern(self.pattern or "")

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        annotations = list(_annotations(tree))
        tiers = [tier for each in annotations for tier in each.tiers]
        chosen = self._chosen(tiers) if tiers else set()
        unnamed = {tier.name for tier in tiers if tier.name in chosen and not tier.speaker}
        if unnamed and not self.pattern and any(tier.speaker for tier in tiers if tier.name in chosen):
            raise UserError(
                f"The tier '{min(unnamed)}' does not name its speaker, though others do. Rename it, leave it out with "
                "dataset.tiers, or take the speaker from a recording's path, as in 'dataset.pattern={speaker}_*'."
            )
        for annotation in annotations:
            held = [tier for tier in annotation.tiers if tier.name in chosen]
            if not held:
                tree.skip(annotation.path, "has no interval in a tier of emotions")
            for tier in held:
                yield from self._spans(tree, annotation, tier)
        for name in {tier.name for tier in tiers} - chosen if self.tiers is None else ():
            tree.skip(f"tier {name}", "its texts do not look like emotions; dataset.tiers chooses the tiers")
        yield from tree.skipped

    def _chosen(self, tiers: Sequence[Tier]) -> set[str]:
        if self.tiers is not None:
            return named_tiers(tiers, self.tiers, "dataset.tiers")
        if chosen := emotion_tiers(tiers, known_labels(self.labels or ())):
            return chosen
        names = some(sorted({tier.name for tier in tiers}, key=natural))
        raise UserError(
            f"No tier in '{self.root}' holds known emotions. Choose among {names} with dataset.tiers=[NAME,NAME], "
            "or map the labels with dataset.labels."
        )

    def _spans(self, tree: Tree, annotation: _Annotation, tier: Tier) -> Iterator[Utterance]:
        recording = annotation.recordings[0].relative_to(tree.root)
        if (speaker := self._speaker(recording, tier)) is None:
            tree.skip(annotation.path, f"does not fit {self.pattern}")
            return
        for start, end, text in tier.intervals:
            try:
                span = checked_span(start, end)
            except ValueError as problem:
                tree.skip(f"{annotation.path}, tier {tier.name}, at {start:.3f} s", str(problem))
                continue
            yield Utterance(
                id=f"{tidy(recording.with_suffix('').as_posix())}@{span}",
                speaker=speaker,
                emotion=text,
                span=span,
                # Two tiers of one speaker that mark the same span are two votes, in one file or in two.
                annotator=f"{annotation.path}/{tier.name}",
                **take_of(annotation.recordings),
            )

    def _speaker(self, recording: Path, tier: Tier) -> str | None:
        if self.pattern:
            return (Pattern(self.pattern).match(recording) or {}).get("speaker")
        return tier.speaker or NO_SPEAKER


def _annotations(tree: Tree) -> Iterator[_Annotation]:
    recordings = grouped(tree.having(RECORDINGS), lambda path: folded(path.stem))
    used: set[Path] = set()
    # ELAN exports TextGrids beside its own files, so those come second.
    for paths in grouped(tree.having(ANNOTATIONS), lambda path: (path.parent, folded(path.stem))).values():
        path, *others = sorted(paths, key=suffix)
        for other in others:
            tree.skip(other, f"{path.name} is read in its place")
        if not (own := _recordings_for(path, recordings.get(folded(path.stem), []))):
            tree.skip(path, "no recording of this name, or several that could be meant; put its own beside it")
            continue
        used.update(own)
        try:
            yield _Annotation(path, own, read_tiers(path, take_of(own)["audio"]))
        except UserError as error:
            tree.skip(path, str(error).rstrip("."))
    for path in (path for paths in recordings.values() for path in paths if path not in used):
        tree.skip(path, "has no .TextGrid or .eaf of the same name")


def _recordings_for(annotation: Path, namesakes: Sequence[Path]) -> list[Path]:
    """Those beside it, or else those whose folders are named most like its own, as long as no two could be meant."""
    if beside := [path for path in namesakes if path.parent == annotation.parent]:
        return beside
    folders = Counter(map(folded, annotation.parent.parts))
    alike = grouped(namesakes, lambda path: (folders & Counter(map(folded, path.parent.parts))).total())
    closest = alike.get(max(alike, default=0), [])
    return closest if len(set(map(suffix, closest))) == len(closest) else []
