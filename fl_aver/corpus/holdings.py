"""A split and a partition together: what each client holds in each fold."""

from collections.abc import Sequence

from fl_aver.corpus.composed import Composed
from fl_aver.corpus.composition import compose, separate
from fl_aver.corpus.partitions import Dealer, Partition
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.splits import Split
from fl_aver.corpus.utterance import Holding, Utterance
from fl_aver.errors import UserError


def make_folds(
    corpus: Corpus, utterances: Sequence[Utterance], split: Split, partition: Partition, clients: int, seed: int
) -> list[dict[str, Holding]]:
    """For each fold, each client's holding. A small client may have nothing to validate or to test on."""
    ordered = sorted(utterances, key=lambda utterance: utterance.id)
    if isinstance(corpus, Composed):
        leads, others = separate(ordered)
        return compose(_divide(leads, split, partition, clients, seed), others, split, seed)
    return _divide(ordered, split, partition, clients, seed)


def _divide(
    utterances: Sequence[Utterance], split: Split, partition: Partition, clients: int, seed: int
) -> list[dict[str, Holding]]:
    deal = Dealer(partition.suited_to(utterances), clients, seed, split.shared_test)
    folds = []
    for fold, test in enumerate(split.test_sets(utterances, seed)):
        rest = tuple(u for u in utterances if u.id not in test)
        holdings = split.share_out(Holding(rest, (), tuple(u for u in utterances if u.id in test)), deal, fold)
        if idle := [name for name, holding in holdings.items() if not holding.train]:
            raise UserError(
                f"Client '{idle[0]}' has nothing to train on once test and validation utterances are set aside. "
                "Give it more recordings, or lower split.test or split.validation."
            )
        folds.append(holdings)
    return folds
