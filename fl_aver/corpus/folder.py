"""Users' own recordings, whose paths tell the speaker and the emotion."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.layout import find_layout, unsettled
from fl_aver.corpus.names import folded, tidy
from fl_aver.corpus.pattern import Pattern
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.tree import PICTURES, RECORDINGS, Tree, scan, suffix, tracks
from fl_aver.corpus.utterance import NO_SPEAKER, UNLABELLED, Skipped, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.settings import settings


@settings
class Folder(Corpus):
    title: ClassVar[str] = "Folder of recordings"
    how_to_get: ClassVar[str] = "It is the folder that holds SPEAKER/EMOTION/FILE, or what dataset.pattern describes."

    # None reads {speaker}/{emotion}/*, below any wrapping folders, unless the folders' names show another order.
    pattern: str | None = None

    def __post_init__(self) -> None:
        Pattern(self.pattern or "")

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        # Beside recordings, a picture is a thumbnail or cover art.
        types = RECORDINGS if any(suffix(path) in RECORDINGS for path in tree.files) else PICTURES
        for path in tree.files:
            if suffix(path) not in types:
                tree.skip(path, "not a known type of recording")
        if paths := [path.relative_to(tree.root) for path in tree.having(types)]:
            yield from self._by_pattern(tree, paths, self.pattern) if self.pattern else self._by_folders(tree, paths)
        yield from tree.skipped

    def remarks(self, utterances: Sequence[Utterance]) -> tuple[str, ...]:
        speakers = {utterance.speaker for utterance in utterances}
        if self.pattern or len(speakers) != 1:
            return ()
        return (
            f"All recordings were read as one speaker, '{min(speakers)}', after their folder. If the files' names "
            "tell the speakers, give a pattern such as 'dataset.pattern=*/{emotion}/{speaker}_*'.",
        )

    def _by_pattern(self, tree: Tree, paths: Sequence[Path], text: str) -> Iterator[Utterance]:
        labels = list(self.labels or ())
        pattern = Pattern(text, labels)
        found = {path: pattern.match(path) for path in paths}
        if all(fields is None for fields in found.values()):
            problem = f"No file in '{self.root}' fits dataset.pattern '{text}'."
            if any(map(Pattern(f"**/{text}", labels).match, paths)):
                raise UserError(f"{problem} They lie deeper: start it with **/ to pass over the folders above.")
            raise unsettled(problem, paths, labels)
        _refuse_split_labels(pattern, {path: fields for path, fields in found.items() if fields})
        for path, fields in found.items():
            if fields is None:
                tree.skip(tree.root / path, f"does not fit {text}")
                continue
            speaker, emotion = tidy(fields.get("speaker", NO_SPEAKER)), tidy(fields.get("emotion", UNLABELLED))
            yield Utterance(id=tidy(path.as_posix()), speaker=speaker, emotion=emotion, **tracks(tree.root / path))

    def _by_folders(self, tree: Tree, paths: Sequence[Path]) -> Iterator[Utterance]:
        # Wrapping folders put all files deeper. One at another depth than most is part of a nested copy, or astray.
        depths = grouped(paths, lambda path: len(path.parts))
        usual = max(depths.values(), key=lambda level: (len(level[0].parts) > 1, len(level)))
        layout = find_layout(usual, list(self.labels or ()))
        names = {place: {folded(path.parts[place]) for path in usual} for place in (layout.speaker, layout.emotion)}
        for path in paths:
            if all(len(path.parts) >= -place and folded(path.parts[place]) in names[place] for place in names):
                speaker, emotion = tidy(path.parts[layout.speaker]), tidy(path.parts[layout.emotion])
                name = "/".join(map(tidy, path.parts[min(names) :]))
                yield Utterance(id=name, speaker=speaker, emotion=emotion, **tracks(tree.root / path))
            else:
                fix = "move it, or describe the tree with dataset.pattern"
                tree.skip(tree.root / path, f"not filed as {layout.described} like the rest; {fix}")


def _refuse_split_labels(pattern: Pattern, found: Mapping[Path, Mapping[str, str]]) -> None:
    """In ann_very_sad and ben_very_sad, beside ann_sad and ben_sad, 'very' would make each person two speakers."""
    speakers = {folded(fields.get("speaker", "")) for fields in found.values()}
    followed: dict[str, set[str]] = {}
    for path, fields in found.items():
        name, short = folded(fields.get("speaker", "")), folded(pattern.shortest_speaker(path) or "")
        if "emotion" in fields and short and short != name and short in speakers and short in name:
            words = name.replace(short, "", 1)
            followed.setdefault(words, set()).add(short)
            if len(followed[words]) > 1:
                raise UserError(
                    f"In '{path.as_posix()}' the speaker could be '{name}' or '{short}'. If the label has several "
                    "words, name it, as in 'dataset.labels={very_sad: sadness}'. If not, list the files in a table "
                    "for dataset=manifest."
                )
