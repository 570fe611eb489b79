"""CK+48. In EMOTION/S010_004_00000017.png stand subject, sequence and frame; a sequence is one utterance."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.names import EMOTIONS
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.tree import PICTURES, scan
from fl_aver.corpus.utterance import Skipped, Utterance, grouped
from fl_aver.settings import settings

_NAME = re.compile(r"S\d{3}_\d{3}_\d{8}")
_FOLDERS = {emotion: emotion for emotion in EMOTIONS} | {"happy": "happiness"}


@settings
class CkPlus(Corpus):
    title: ClassVar[str] = "CK+48"
    licence: ClassVar[str] = "research use, by agreement with its makers; Lucey et al. 2010"
    caveats: ClassVar[tuple[str, ...]] = (
        "Posed faces at their peak. A sequence's frames stay together; splits by frame score far higher.",
    )
    how_to_get: ClassVar[str] = (
        "Bring your own copy, filed as EMOTION/S010_004_00000017.png; its makers do not allow passing it on."
    )

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        for (sequence, emotion), paths in tree.parsed(PICTURES, _take, "EMOTION/S010_004_00000017.png").items():
            frames = grouped(paths, lambda path: path.name[9:17])
            video = tuple(frames[number][0] for number in sorted(frames))
            yield Utterance(id=sequence, speaker=sequence[:4], emotion=emotion, video=video)
        yield from tree.skipped


def _take(path: Path) -> tuple[str, str] | None:
    emotion = _FOLDERS.get(path.parent.name.lower())
    name = path.name.upper()
    return (name[:8], emotion) if emotion and _NAME.match(name) else None
