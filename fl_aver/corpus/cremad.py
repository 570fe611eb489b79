"""CREMA-D. A file is named actor_sentence_emotion_level, and a take comes as flv, wav and mp3."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.tree import RECORDINGS, VIDEO, scan, suffix, take_of
from fl_aver.corpus.utterance import Skipped, Utterance
from fl_aver.settings import settings

_EMOTIONS = {"ANG": "anger", "DIS": "disgust", "FEA": "fear", "HAP": "happiness", "NEU": "neutral", "SAD": "sadness"}
_NAME = re.compile(rf"(\d{{4}}_[A-Z]{{3}}_(?:{'|'.join(_EMOTIONS)}))_(LO|MD|HI|XX?)")
# A minute of all emotions, and an error picture.
_BAD_VIDEOS = ("1064_IEO_DIS_MD", "1076_MTI_SAD_XX")


@settings
class Cremad(Corpus):
    title: ClassVar[str] = "CREMA-D"
    licence: ClassVar[str] = "ODbL 1.0; Cao et al. 2014"
    caveats: ClassVar[tuple[str, ...]] = ("The labels are the emotions that were acted, not those that raters heard.",)
    how_to_get: ClassVar[str] = "Clone https://github.com/CheyneyComputerScience/CREMA-D with Git LFS."

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        tree.set_aside(
            lambda path: path.stem.upper() in _BAD_VIDEOS and suffix(path) in VIDEO,
            "CREMA-D's makers list this video as bad",
        )
        for take, paths in tree.parsed(RECORDINGS, _take, "CREMA-D's names, such as 1001_DFA_ANG_XX.wav").items():
            actor, _, emotion, _ = take.split("_")
            yield Utterance(id=take, speaker=actor, emotion=_EMOTIONS[emotion], **take_of(paths))
        yield from tree.skipped


def _take(path: Path) -> str | None:
    name = _NAME.match(path.stem.upper())
    # The release has 1040_ITH_SAD_X.wav beside 1040_ITH_SAD_XX.flv.
    return f"{name[1]}_{name[2].ljust(2, 'X')}" if name else None
