"""Training on one corpus and testing on another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.selection import select_parts
from fl_aver.corpus.utterance import NO_SPEAKER, Listing, Subset, Utterance
from fl_aver.errors import UserError
from fl_aver.settings import pluggable, settings


@settings
class Cross(Corpus):
    """Lists the emotions that both corpora have, with the subsets that `split=official` reads."""

    train: Annotated[Corpus, pluggable(Corpus)]
    test: Annotated[Corpus, pluggable(Corpus)]

    @property
    def title(self) -> str:  # type: ignore[override]
        train, test = self.train, self.test
        if train.title != test.title:
            return f"{train.title}, tested on {test.title}"
        if train.root and test.root and train.root.name != test.root.name:
            return f"{train.title} '{train.root.name}', tested on '{test.root.name}'"
        return f"{train.title}, tested on another"

    @property
    def licence(self) -> str:  # type: ignore[override]
        return self.train.licence

    @property
    def synthetic(self) -> bool:  # type: ignore[override]
        return self.train.synthetic or self.test.synthetic

    @property
    def caveats(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(self.train.caveats + self.test.caveats))

    def read(self) -> Iterator[Listing]:
        if self.root or self.speakers:
            raise UserError("dataset=cross takes root and speakers for each side, as in dataset.train.root=PATH.")
        corpora: dict[Subset, Corpus] = {"train": self.train, "test": self.test}
        sides = select_parts(corpora, self.labels, "Under dataset.{}")
        shared = set.intersection(*({u.emotion for u in listing.utterances} for listing in sides.values()))
        if not shared:
            raise UserError("dataset.train and dataset.test have no emotion in common. Map them with dataset.labels.")
        for side, listing in sides.items():
            utterances = tuple(_on(side, u) for u in listing.utterances if u.emotion in shared)
            yield replace(
                listing, utterances=utterances, votes={f"{side}:{u}": cast for u, cast in listing.votes.items()}
            )


def _on(side: Subset, utterance: Utterance) -> Utterance:
    # Speaker 1 of one corpus is not speaker 1 of the other.
    apart = side == "test" and utterance.speaker != NO_SPEAKER
    speaker = f"test {utterance.speaker}" if apart else utterance.speaker
    return replace(utterance, id=f"{side}:{utterance.id}", speaker=speaker, subset=side)
