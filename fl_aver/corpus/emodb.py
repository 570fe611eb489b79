"""The Berlin Database of Emotional Speech. In 03a01Fa.wav, 03 is the speaker, a01 the text, F the emotion."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.tree import AUDIO, scan, take_of
from fl_aver.corpus.utterance import Skipped, Utterance
from fl_aver.settings import settings

# The initials are German.
_EMOTIONS = {
    "W": "anger",
    "L": "boredom",
    "E": "disgust",
    "A": "fear",
    "F": "happiness",
    "T": "sadness",
    "N": "neutral",
}
_NAME = re.compile(rf"(\d\d[ab]\d\d)([{''.join(_EMOTIONS)}])([a-z])", re.IGNORECASE | re.ASCII)


@settings
class Emodb(Corpus):
    title: ClassVar[str] = "EmoDB"
    licence: ClassVar[str] = "see zenodo.org/records/7447302; Burkhardt et al. 2005"
    caveats: ClassVar[tuple[str, ...]] = ("Ten actors, and classes of very unequal size: read UAR before accuracy.",)
    how_to_get: ClassVar[str] = "Get it with 'fl-aver download emodb', or from https://zenodo.org/records/7447302."

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        # Release 2.0 has them under the names of the speech.
        tree.set_aside(lambda path: "laryngo" in str(path.parent).lower(), "a throat electrode's signal, not speech")
        for take, paths in tree.parsed(AUDIO, _take, "EmoDB's names, such as 03a01Fa.wav").items():
            yield Utterance(id=take, speaker=take[:2], emotion=_EMOTIONS[take[5]], **take_of(paths))
        yield from tree.skipped


def _take(path: Path) -> str | None:
    name = _NAME.match(path.stem)
    return name[1].lower() + name[2].upper() + name[3].lower() if name else None
