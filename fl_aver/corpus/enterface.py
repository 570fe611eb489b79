"""eNTERFACE'05. Only its folders can be trusted: many files are misnamed, and subject 11's bear another's number."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.tree import RECORDINGS, scan, take_of
from fl_aver.corpus.utterance import Skipped, Utterance
from fl_aver.settings import settings

_PLACE = re.compile(
    r"/subject[ _]*(\d+)/(anger|disgust|fear|happiness|sadness|surprise)(?:/sentence[ _]*(\d+))?$", re.IGNORECASE
)
_INCOMPLETE_SUBJECT = 23


@settings
class Enterface(Corpus):
    title: ClassVar[str] = "eNTERFACE'05"
    licence: ClassVar[str] = "see enterface.net; Martin, Kotsia, Macq and Pitas 2006"
    caveats: ClassVar[tuple[str, ...]] = (
        "Each emotion has its own five sentences, so a model that recognises words can read the label.",
    )
    how_to_get: ClassVar[str] = (
        "Get it with 'fl-aver download enterface', or from "
        "https://enterface.net/enterface05/docs/results/databases/project2_database.zip."
    )

    keep_incomplete: bool = False

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        for (subject, emotion, sentence), paths in tree.parsed(
            RECORDINGS, _take, "'subject N/EMOTION/sentence K/FILE'"
        ).items():
            if sentence is None:
                reason = f"subject {subject}'s recording is not cut into sentences"
            elif subject == _INCOMPLETE_SUBJECT and not self.keep_incomplete:
                reason = f"subject {subject} lacks three clips; dataset.keep_incomplete=true keeps the others"
            else:
                name = f"s{subject:02}_{emotion}_{sentence}"
                yield Utterance(id=name, speaker=str(subject), emotion=emotion, **take_of(paths))
                continue
            for path in paths:
                tree.skip(path, reason)
        yield from tree.skipped


def _take(path: Path) -> tuple[int, str, str | None] | None:
    place = _PLACE.search(path.parent.as_posix())
    return (int(place[1]), place[2].lower(), place[3]) if place else None
