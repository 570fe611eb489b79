"""Splits: which utterances train, which validate and which test."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Annotated, ClassVar, TypeGuard

from pydantic import BeforeValidator, Field

from fl_aver.corpus.names import matching
from fl_aver.corpus.partitions import Dealer
from fl_aver.corpus.sampling import draw_speakers, draw_takes, fold_takes, nearest, shuffled, speakers_of, spoken_by
from fl_aver.corpus.utterance import Holding, Utterance, names_speakers
from fl_aver.errors import UserError
from fl_aver.hashing import random_stream
from fl_aver.settings import Count, Plugin, settings

_USUAL_TEST = 0.2


def _one_list_per_fold(value: object) -> object:
    if value is None or (_is_filled_list(value) and all(map(_is_filled_list, value))):
        return value
    raise ValueError("give one list of speakers per fold, as in [[1,11],[4,10]], or [[1,11]] for a single fold")


def _is_filled_list(value: object) -> TypeGuard[Sequence[object]]:
    return isinstance(value, Sequence) and not isinstance(value, str) and len(value) > 0


def holding_out(pool: Holding, validation: Collection[str]) -> Holding:
    """The pool with these of its training and validation utterances for validation, and the others for training."""
    seen = sorted(pool.train + pool.validation, key=lambda u: u.id)
    train = tuple(u for u in seen if u.id not in validation)
    return Holding(train, tuple(u for u in seen if u.id in validation), pool.test)


@settings
class Split(Plugin, ABC):
    """Splits a corpus before it is dealt, so the same utterances are tested whoever holds them, or each site's own."""

    title: ClassVar[str]
    # Whether every slice of a corpus is scored on the whole test set, or on its own part of it.
    shared_test: ClassVar[bool] = True

    test: Annotated[float, Field(gt=0, lt=1)] = _USUAL_TEST
    validation: Annotated[float, Field(ge=0, lt=1)] = 0.15
    folds: Count | None = None
    test_speakers: Annotated[tuple[tuple[str, ...], ...] | None, BeforeValidator(_one_list_per_fold)] = None
    # Whether a corpus's own test subset comes first, as long as no setting above asks for another.
    follow_subsets: bool = False

    @property
    def draws_test(self) -> bool:
        """False where the test utterances are named. Those are then looked up among all sites at once."""
        return not self.test_speakers

    def suited_to(self, utterances: Sequence[Utterance]) -> Split:
        """The split that is in fact used for these utterances."""
        untouched = (self.test, self.folds, self.test_speakers) == (_USUAL_TEST, None, None)
        if self.follow_subsets and untouched and any(u.subset == "test" for u in utterances):
            return Official(validation=self.validation)
        return self

    @abstractmethod
    def test_sets(self, utterances: Sequence[Utterance], seed: int) -> list[set[str]]:
        """The ids of each fold's test utterances."""

    def notes(self, utterances: Sequence[Utterance]) -> tuple[str, ...]:
        """What a report on these utterances must tell of the split."""
        return ()

    def share_out(self, pool: Holding, deal: Dealer, fold: int) -> dict[str, Holding]:
        """Sets validation utterances aside from the pool's training utterances, and deals."""
        return deal(holding_out(pool, self._validation_takes(pool, deal.seed, fold)))

    def _validation_takes(self, pool: Holding, seed: int, fold: int) -> set[str]:
        return draw_takes(pool.train, self.validation, random_stream("validation", seed, fold))


@settings
class SpeakerDependent(Split):
    title: ClassVar[str] = "speaker-dependent"
    shared_test: ClassVar[bool] = False

    def test_sets(self, utterances: Sequence[Utterance], seed: int) -> list[set[str]]:
        if self.test_speakers:
            raise UserError("split.test_speakers holds whole speakers out. Use it with split=speaker_independent.")
        stream = random_stream("test", seed)
        if self.folds in (None, 1):
            sets = [draw_takes(utterances, self.test, stream)]
        elif self.folds <= len(utterances):
            sets = fold_takes(utterances, self.folds, stream)
        else:
            raise UserError(f"split.folds={self.folds} is more than the {len(utterances)} utterances. Lower it.")
        if not all(sets):
            raise UserError(
                "Too few takes of each speaker and emotion to both train and test on them. "
                "Add recordings, lower split.folds, or use split=speaker_independent."
            )
        return sets


@settings
class SpeakerIndependent(Split):
    title: ClassVar[str] = "speaker-independent"

    def test_sets(self, utterances: Sequence[Utterance], seed: int) -> list[set[str]]:
        speakers = shuffled(speakers_of(utterances), random_stream("test", seed))
        if len(speakers) < 2:
            cause = "has only one" if names_speakers(utterances) else "names none"
            raise UserError(
                f"split=speaker_independent needs two speakers or more, and the corpus {cause}. "
                "Use split=speaker_dependent, or split=official if it has its own subsets."
            )
        return [spoken_by(utterances, held) for held in self._held_speakers(speakers)]

    def _held_speakers(self, speakers: list[str]) -> Sequence[Collection[str]]:
        if self.test_speakers:
            folds = [matching(names, set(speakers), "split.test_speakers") for names in self.test_speakers]
            if any(len(held) == len(speakers) for held in folds):
                raise UserError("split.test_speakers holds out every speaker. Leave at least one to train on.")
            return folds
        if self.folds in (None, 1):
            return [speakers[: min(max(nearest(self.test * len(speakers)), 1), len(speakers) - 1)]]
        if self.folds > len(speakers):
            raise UserError(f"split.folds={self.folds} is more than the {len(speakers)} speakers. Lower it.")
        return [speakers[fold :: self.folds] for fold in range(self.folds)]

    def share_out(self, pool: Holding, deal: Dealer, fold: int) -> dict[str, Holding]:
        """Validates on unheard speakers, like the test, as long as there are enough to go round."""
        stream = random_stream("validation speakers", deal.seed, fold)
        holdings = deal(holding_out(pool, draw_speakers(pool.train, self.validation, stream)))
        if deal.partition.mixes_speakers or all(holding.train and holding.validation for holding in holdings.values()):
            return holdings
        takes = self._validation_takes(pool, deal.seed, fold)
        holdings = deal(holding_out(pool, takes))
        for name, holding in holdings.items():
            own = holding.train + holding.validation
            enough = self.validation * len(speakers_of(own)) >= 1
            if enough and (held := draw_speakers(own, self.validation, stream)):
                holdings[name] = holding_out(holding, held)
        return holdings


@settings
class Official(Split):
    """The corpus's own subsets, in which an unmarked utterance trains.

    `validation` applies only where the corpus has no validation subset, or is 0.
    """

    title: ClassVar[str] = "official split"

    @property
    def draws_test(self) -> bool:
        return False

    def test_sets(self, utterances: Sequence[Utterance], seed: int) -> list[set[str]]:
        if self.test_speakers or self.folds not in (None, 1):
            raise UserError("split=official has one fixed test set. Set split.folds and split.test_speakers to null.")
        subsets = {utterance.subset or "train" for utterance in utterances}
        if not {"train", "test"} <= subsets:
            raise UserError(
                "split=official needs a corpus that marks some utterances as test, and leaves some to train on "
                "(in a manifest, the column 'subset'). Use split=speaker_dependent or split=speaker_independent."
            )
        return [{u.id for u in utterances if u.subset == "test"}]

    def share_out(self, pool: Holding, deal: Dealer, fold: int) -> dict[str, Holding]:
        own = {u.id for u in pool.train if u.subset == "validation"}
        if not own:
            return super().share_out(pool, deal, fold)
        pool = holding_out(pool, own)
        holdings = deal(pool if self.validation else replace(pool, validation=()))
        # Somebody who speaks only in the validation subset is no client.
        return {name: holding for name, holding in holdings.items() if holding.train}
