"""A split and a partition together: what each client holds in each fold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from fl_aver.corpus.composed import Composed
from fl_aver.corpus.composition import Fold, compose, separate
from fl_aver.corpus.names import natural
from fl_aver.corpus.overlaps import kept_apart
from fl_aver.corpus.partitions import Dealer, Given, Partition
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.sampling import speakers_of
from fl_aver.corpus.splits import Official, SpeakerDependent, SpeakerIndependent, Split
from fl_aver.corpus.utterance import Holding, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.hashing import random_stream

# The number of the fold that tests nothing, and from which the delivered model is trained.
REFIT = -1


def make_folds(
    corpus: Corpus,
    utterances: Sequence[Utterance],
    split: Split,
    partition: Partition,
    clients: int,
    seed: int,
    refit: bool = False,
) -> list[Fold]:
    """For each fold, each client's holding. A small client may have nothing to validate or to test on.

    With `refit` there is one fold, which keeps back only the utterances that the corpus itself marks as test.
    """
    ordered = sorted(utterances, key=lambda utterance: utterance.id)
    leads, others = separate(ordered) if isinstance(corpus, Composed) else (ordered, [])
    partition = partition.suited_to(leads)
    if partition.sites:
        folds = _among_sites(leads, split, partition, seed, refit)
    else:
        split = split.suited_to(leads)
        deal = Dealer(partition, clients, seed, split.shared_test)
        tests = _test_sets(leads, split, seed, refit)
        folds = [_shared_out(leads, test, split, deal, fold, refit) for fold, test in enumerate(tests)]
    folds = [kept_apart(fold) for fold in folds]
    return compose(folds, others, split, seed) if others else folds


def site_folds(
    corpus: Corpus, utterances: Sequence[Utterance], split: Split, seed: int, refit: bool = False
) -> list[Holding]:
    """One real site's holding in each fold. A simulation gives each of its sites the same."""
    own = [replace(utterance, client="site") for utterance in utterances]
    return [fold["site"] for fold in make_folds(corpus, own, split, Given(), 1, seed, refit)]


def split_at_site(split: Split, own: Sequence[Utterance]) -> Split:
    """A site that has no second speaker to hold out is tested on held-out takes, which its report then says."""
    split = split.suited_to(own)
    if isinstance(split, SpeakerIndependent) and split.draws_test and len(speakers_of(own)) < 2:
        return SpeakerDependent(test=split.test, validation=split.validation, folds=split.folds)
    return split


def _among_sites(
    utterances: Sequence[Utterance], split: Split, partition: Partition, seed: int, refit: bool
) -> list[Fold]:
    """Each site splits its own recordings, as if it were alone."""
    holder = partition.assign(Holding(tuple(utterances), (), ()), 1, random_stream("partition", seed))
    sites = grouped((replace(u, client=holder[u.id]) for u in utterances), lambda u: holder[u.id])
    named = None if split.draws_test else _test_sets(utterances, split, seed, refit)
    folds: dict[int, Fold] = {}
    for name in sorted(sites, key=natural):
        with _at_site(name if len(sites) > 1 else None):
            for fold, holding in enumerate(_site_holdings(sites[name], named, split, partition, seed, refit)):
                folds.setdefault(fold, {})[name] = holding
    return list(folds.values())


def _site_holdings(
    own: Sequence[Utterance], named: list[set[str]] | None, split: Split, partition: Partition, seed: int, refit: bool
) -> Iterator[Holding]:
    """A site whose utterances are all named or marked as test is there only to be tested on."""
    split = split_at_site(split, own)
    if isinstance(split, Official) and all(u.subset == "test" for u in own):
        named = [{u.id for u in own}]
    for fold, test in enumerate(named or _test_sets(own, split, seed, refit)):
        if all(u.id in test for u in own):
            yield Holding((), (), tuple(own))
        else:
            yield from _shared_out(own, test, split, Dealer(partition, 1, seed, False), fold, refit).values()


def _test_sets(utterances: Sequence[Utterance], split: Split, seed: int, refit: bool) -> list[set[str]]:
    return [set()] if refit and not isinstance(split, Official) else split.test_sets(utterances, seed)


def _shared_out(
    utterances: Sequence[Utterance], test: set[str], split: Split, deal: Dealer, fold: int, refit: bool
) -> Fold:
    pool = Holding(tuple(u for u in utterances if u.id not in test), (), tuple(u for u in utterances if u.id in test))
    holdings = deal(pool) if refit and not split.validation else split.share_out(pool, deal, fold)
    if idle := [name for name, holding in holdings.items() if not holding.train]:
        raise UserError(
            f"Client '{idle[0]}' has nothing to train on once test and validation utterances are set aside. "
            "Give it more recordings, or lower split.test or split.validation."
        )
    return holdings


@contextmanager
def _at_site(name: str | None) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        if name is None:
            raise
        raise UserError(f"At site '{name}', which is tested on its own recordings: {error}") from error
