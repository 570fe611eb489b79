"""Partitions: which client holds which utterances."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import ClassVar

import numpy as np

from fl_aver.corpus.names import natural, spellings
from fl_aver.corpus.sampling import shuffled, speakers_of
from fl_aver.corpus.utterance import SUBSETS, Holding, Utterance, grouped, names_speakers
from fl_aver.errors import UserError
from fl_aver.hashing import random_stream
from fl_aver.settings import Plugin, Positive, settings


@settings
class Partition(Plugin, ABC):
    title: ClassVar[str]
    mixes_speakers: ClassVar[bool] = False
    # Whether clients are sites, each with its own people and labels. If not, they are slices of one corpus.
    sites: ClassVar[bool] = False

    @abstractmethod
    def assign(self, pool: Holding, clients: int, stream: np.random.Generator) -> dict[str, str]:
        """The name of the client that holds each utterance of the pool, by the utterance's id."""

    def suited_to(self, utterances: Sequence[Utterance]) -> Partition:
        """The partition that is in fact used for these utterances."""
        return self


@dataclass(frozen=True)
class Dealer:
    """Shares out pooled holdings among the clients, as a partition says."""

    partition: Partition
    clients: int
    seed: int
    shared_test: bool

    def __call__(self, pool: Holding) -> dict[str, Holding]:
        dealt = replace(pool, test=()) if self.shared_test else pool
        # The same stream in every fold, so that a client keeps its speakers where it can.
        holder = self.partition.assign(dealt, self.clients, random_stream("partition", self.seed))
        train, validation, test = (grouped(dealt.subset(subset), lambda u: holder[u.id]) for subset in SUBSETS)
        return {
            name: Holding(
                tuple(train.get(name, ())),
                tuple(validation.get(name, ())),
                pool.test if self.shared_test else tuple(test.get(name, ())),
            )
            for name in sorted(set(holder.values()), key=natural)
        }


@settings
class Speakers(Partition):
    title: ClassVar[str] = "whole speakers"

    def suited_to(self, utterances: Sequence[Utterance]) -> Partition:
        return self if names_speakers(utterances) else Iid()

    def assign(self, pool: Holding, clients: int, stream: np.random.Generator) -> dict[str, str]:
        sizes = Counter(utterance.speaker for utterance in pool.utterances)
        if clients > len(sizes):
            raise UserError(
                f"federation.clients={clients} is more than the {len(sizes)} speakers that there are to train on. "
                f"Set it to {len(sizes)} or less, or use partition=iid."
            )
        training = set(speakers_of(pool.train))
        # Those held out for validation come last, so that both kinds go round evenly.
        order = sorted(shuffled(sorted(sizes), stream), key=lambda name: (name not in training, -sizes[name]))
        holder = {speaker: str(turn % clients + 1) for turn, speaker in enumerate(order)}
        return {utterance.id: holder[utterance.speaker] for utterance in pool.utterances}


@settings
class Auto(Speakers):
    """The clients that the corpus names, or else whole speakers."""

    def suited_to(self, utterances: Sequence[Utterance]) -> Partition:
        return (Given() if any(u.client for u in utterances) else Speakers()).suited_to(utterances)


@settings
class PerSpeaker(Partition):
    title: ClassVar[str] = "one client per speaker"

    def assign(self, pool: Holding, clients: int, stream: np.random.Generator) -> dict[str, str]:
        if not names_speakers(pool.utterances):
            raise UserError("partition=per_speaker needs speakers, and the corpus names none. Use partition=iid.")
        return {utterance.id: utterance.speaker for utterance in pool.utterances}


@settings
class Given(Partition):
    title: ClassVar[str] = "sites, each tested on its own recordings"
    sites: ClassVar[bool] = True

    def suited_to(self, utterances: Sequence[Utterance]) -> Partition:
        return _GivenSlices() if any(u.subset == "test" and not u.client for u in utterances) else self

    def assign(self, pool: Holding, clients: int, stream: np.random.Generator) -> dict[str, str]:
        given = {u.id: u.client for u in pool.utterances if u.client}
        if missing := [u.id for u in pool.utterances if not u.client]:
            raise UserError(
                f"partition=given needs a client for every utterance, and {len(missing):,} have none, such as "
                f"'{missing[0]}'. Fill the column 'client' of a manifest, or use partition=speakers."
            )
        spelling = spellings(given.values())
        return {utterance: spelling[client] for utterance, client in given.items()}


@settings
class _GivenSlices(Given):
    """Test rows that name no client are a test set for everyone."""

    title: ClassVar[str] = "clients as given"
    sites: ClassVar[bool] = False


@settings
class Mixing(Partition, ABC):
    """Deals single training utterances, whoever speaks them."""

    mixes_speakers: ClassVar[bool] = True

    @abstractmethod
    def deal(self, emotions: list[list[str]], clients: int, stream: np.random.Generator) -> list[list[str]]:
        """Each client's ids, from the shuffled ids of each emotion."""

    def assign(self, pool: Holding, clients: int, stream: np.random.Generator) -> dict[str, str]:
        train = shuffled(pool.train, stream)
        if clients > len(train):
            raise UserError(
                f"federation.clients={clients} is more than the {len(train)} training utterances. Lower it."
            )
        by_emotion = grouped(sorted(train, key=lambda u: (u.emotion, u.speaker)), lambda u: u.emotion)
        hands = self.deal([[u.id for u in takes] for takes in by_emotion.values()], clients, stream)
        holder = {utterance: str(number) for number, hand in enumerate(hands, 1) for utterance in hand}
        validation, test = (self.deal_held(held, train, holder, stream) for held in (pool.validation, pool.test))
        return holder | validation | test

    def deal_held(
        self, held: Sequence[Utterance], train: Sequence[Utterance], holder: dict[str, str], stream: np.random.Generator
    ) -> dict[str, str]:
        """Held-out utterances follow the training utterances that they are most like, so they share their skew."""
        return _following(held, train, holder, stream)


@settings
class Iid(Mixing):
    title: ClassVar[str] = "IID"

    def deal(self, emotions: list[list[str]], clients: int, stream: np.random.Generator) -> list[list[str]]:
        line = [utterance for takes in emotions for utterance in takes]
        return [line[client::clients] for client in range(clients)]

    def deal_held(
        self, held: Sequence[Utterance], train: Sequence[Utterance], holder: dict[str, str], stream: np.random.Generator
    ) -> dict[str, str]:
        """Blind to the training takes: a small client would otherwise be tested on just what it had learnt."""
        names = shuffled(sorted(set(holder.values())), stream)
        line = sorted(shuffled(held, stream), key=lambda u: (u.emotion, u.speaker))
        return {utterance.id: name for utterance, name in zip(line, cycle(names))}


@settings
class Dirichlet(Mixing):
    """Each emotion is shared out in proportions drawn from Dirichlet(alpha): the lower, the more uneven."""

    title: ClassVar[str] = "Dirichlet label skew"

    alpha: Positive = 0.5

    def deal(self, emotions: list[list[str]], clients: int, stream: np.random.Generator) -> list[list[str]]:
        hands: list[list[str]] = [[] for _ in range(clients)]
        for takes in emotions:
            owners = stream.choice(clients, size=len(takes), p=stream.dirichlet(np.full(clients, self.alpha)))
            for utterance, owner in zip(takes, owners, strict=True):
                hands[owner].append(utterance)
        for hand in hands:
            if not hand:
                hand.append(max(hands, key=len).pop())
        return hands


_LIKENESSES: tuple[Callable[[Utterance], Hashable], ...] = (
    lambda u: (u.speaker, u.emotion),
    lambda u: u.speaker,
    lambda u: u.emotion,
    lambda u: None,
)


def _following(
    held: Sequence[Utterance], train: Sequence[Utterance], holder: dict[str, str], stream: np.random.Generator
) -> dict[str, str]:
    """Spreads held-out utterances evenly over the holders of the training utterances that are most like them."""
    placed: dict[str, str] = {}
    waiting = shuffled(held, stream)
    by_holder = sorted(train, key=lambda u: holder[u.id])
    for likeness in _LIKENESSES:
        alike = grouped(by_holder, likeness)
        for key, takes in grouped(waiting, likeness).items():
            if leaders := alike.get(key):
                start = int(stream.integers(len(leaders)))
                for index, utterance in enumerate(takes):
                    placed[utterance.id] = holder[leaders[(start + index * len(leaders)) // len(takes)].id]
        waiting = [utterance for utterance in waiting if utterance.id not in placed]
        if not waiting:
            break
    return placed
