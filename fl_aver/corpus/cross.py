"""Training on one corpus and testing on another."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

from fl_aver.corpus.load import select
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.utterance import NO_SPEAKER, Listing, Skipped, Subset, Utterance
from fl_aver.errors import UserError
from fl_aver.settings import pluggable, settings


@settings
class Cross(Corpus):
    """Lists the emotions that both corpora have, with the subsets that `split=official` reads."""

    train: Annotated[Corpus, pluggable(Corpus)]
    test: Annotated[Corpus, pluggable(Corpus)]

    @property
    def title(self) -> str:  # type: ignore[override]
        return f"{self.train.title}, tested on {self.test.title}"

    @property
    def licence(self) -> str:  # type: ignore[override]
        return self.train.licence

    @property
    def synthetic(self) -> bool:  # type: ignore[override]
        return self.train.synthetic or self.test.synthetic

    @property
    def caveats(self) -> tuple[str, ...]:  # type: ignore[override]
        return tuple(dict.fromkeys(self.train.caveats + self.test.caveats))

    def read(self) -> Iterator[Utterance | Skipped]:
        if self.root or self.speakers:
            raise UserError("dataset=cross takes root and speakers for each side, as in dataset.train.root=PATH.")
        sides: dict[Subset, Listing] = {"train": self._side("train"), "test": self._side("test")}
        shared = set.intersection(*({u.emotion for u in listing.utterances} for listing in sides.values()))
        if not shared:
            raise UserError("dataset.train and dataset.test have no emotion in common. Spell their labels alike.")
        for side, listing in sides.items():
            yield from listing.skipped
            for u in listing.utterances:
                if u.emotion in shared:
                    # Speaker 1 of one corpus is not speaker 1 of the other.
                    speaker = f"test {u.speaker}" if side == "test" and u.speaker != NO_SPEAKER else u.speaker
                    yield replace(u, id=f"{side}:{u.id}", speaker=speaker, subset=side)

    def _side(self, side: str) -> Listing:
        try:
            return select(getattr(self, side))
        except UserError as error:
            raise UserError(f"Under dataset.{side}: {error}") from error
