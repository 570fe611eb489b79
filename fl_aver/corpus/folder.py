"""Users' own recordings, filed as SPEAKER/EMOTION/FILE."""

from collections import Counter
from collections.abc import Iterator
from typing import ClassVar

from fl_aver.corpus.names import EMOTIONS, folded, tidy
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.tree import PICTURES, RECORDINGS, scan, suffix, tracks
from fl_aver.corpus.utterance import Skipped, Utterance
from fl_aver.errors import UserError
from fl_aver.settings import settings


@settings
class Folder(Corpus):
    title: ClassVar[str] = "Folder of recordings"
    how_to_get: ClassVar[str] = "It is the folder that holds SPEAKER/EMOTION/FILE."

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        # Beside recordings, a picture is a thumbnail or cover art.
        types = RECORDINGS if any(suffix(path) in RECORDINGS for path in tree.files) else PICTURES
        for path in tree.files:
            if suffix(path) not in types:
                tree.skip(path, "not a known type of recording")
        files = {path: path.parts[len(tree.root.parts) :] for path in tree.having(types)}

        # Wrapping folders put all files deeper. One at another depth than most is part of a nested copy, or astray.
        depths = Counter(len(parts) for parts in files.values() if len(parts) >= 3)
        usual = max(depths, key=depths.__getitem__, default=None)
        speakers = {folded(parts[-3]) for parts in files.values() if len(parts) == usual}
        emotions = {folded(parts[-2]) for parts in files.values() if len(parts) == usual}
        if len(speakers.intersection(EMOTIONS)) > max(len(speakers) / 2, len(emotions.intersection(EMOTIONS))):
            raise UserError(
                f"In '{self.root}' the emotions stand where the speakers should. "
                "File the recordings as SPEAKER/EMOTION/FILE, or list them in a table for dataset=manifest."
            )
        for path, parts in files.items():
            if len(parts) >= 3 and folded(parts[-3]) in speakers and folded(parts[-2]) in emotions:
                speaker, emotion, name = map(tidy, parts[-3:])
                yield Utterance(id=f"{speaker}/{emotion}/{name}", speaker=speaker, emotion=emotion, **tracks(path))
            else:
                tree.skip(path, "not filed as SPEAKER/EMOTION/FILE")
        yield from tree.skipped
