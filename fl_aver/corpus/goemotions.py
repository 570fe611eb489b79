"""GoEmotions: Reddit comments, with their 28 labels gathered into seven classes."""

from collections.abc import Iterator
from typing import ClassVar

from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.table import csv_rows, read_lines
from fl_aver.corpus.tree import scan
from fl_aver.corpus.utterance import NO_SPEAKER, SUBSET_NAMES, Skipped, Utterance
from fl_aver.settings import settings

_CLASSES = {
    "anger": "anger annoyance disapproval",
    "disgust": "disgust",
    "fear": "fear nervousness",
    "happiness": "admiration amusement approval caring desire excitement gratitude joy love optimism pride relief",
    "neutral": "neutral",
    "sadness": "sadness disappointment embarrassment grief remorse",
    "surprise": "surprise confusion curiosity realization",
}
_CLASS_OF = {label: name for name, labels in _CLASSES.items() for label in labels.split()}
# The corpus numbers its labels in alphabetical order, with neutral last.
_CLASS_AT = {
    str(index): _CLASS_OF[label] for index, label in enumerate(sorted(_CLASS_OF, key=lambda x: (x == "neutral", x)))
}


@settings
class GoEmotions(Corpus):
    title: ClassVar[str] = "GoEmotions"
    licence: ClassVar[str] = "Apache-2.0; Demszky et al. 2020"
    caveats: ClassVar[tuple[str, ...]] = (
        "Only comments whose labels all fall in one of seven classes are used. No authors are named.",
    )
    how_to_get: ClassVar[str] = (
        "Get it with 'fl-aver download goemotions', or fetch train.tsv, dev.tsv and test.tsv from "
        "https://github.com/google-research/google-research/tree/master/goemotions/data."
    )

    def read(self) -> Iterator[Utterance | Skipped]:
        tree = scan(self.located())
        for part, path in tree.tables("{}.tsv").items():
            for line, cells in csv_rows(path, read_lines(path), "\t"):
                labels = [label.strip() for label in cells[1].split(",")] if len(cells) == 3 else [""]
                classes = {_CLASS_AT.get(label, "") for label in labels}
                if "" in classes:
                    tree.skip(f"{path}, row {line}", "not a row of text, label numbers and comment id")
                elif len(classes) == 1:
                    yield Utterance(
                        id=cells[2], speaker=NO_SPEAKER, emotion=classes.pop(), text=cells[0], subset=SUBSET_NAMES[part]
                    )
        yield from tree.skipped
