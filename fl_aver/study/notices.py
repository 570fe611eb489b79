"""What a user should know about a study that is allowed, but may not do what they expect."""

from collections.abc import Iterator

from fl_aver.corpus.partitions import Auto
from fl_aver.federation.strategies.robust import Krum
from fl_aver.study.config import Study
from fl_aver.study.preparation import Population

_ROWS_WORTH_A_NOTICE = 5_000_000
_GB_PER_ROW = 0.8e-6


def followed_columns(study: Study, population: Population) -> Iterator[str]:
    if isinstance(study.partition, Auto) and population.sites:
        yield f"The corpus names its sites ({population.scored_clients}), and each is tested on its own recordings."
    if study.split.suited_to(population.listing.utterances) is not study.split:
        yield "The corpus marks its own test subset, so that is used. Set split to draw another."


def excess_counts(study: Study, clients: int) -> Iterator[str]:
    """Some partitions ignore `federation.clients`, so the number is known only once the corpus is dealt."""
    for name in ("faulty_clients", "lacking_clients"):
        if (wanted := getattr(study.conditions, name)) > clients:
            yield f"conditions.{name}={wanted} is more than the {clients} client(s), so it applies to them all."
    keep = study.strategy.keep if isinstance(study.strategy, Krum) else None
    if keep and keep > (chosen := round(max(study.federation.fraction * clients, 1), 9)):
        yield f"strategy.keep={keep} is more than the {int(chosen)} client(s) of a round, so Krum leaves nobody out."


def large_tables(study: Study, population: Population) -> Iterator[str]:
    """Where clients share their test data, predictions grow with clients times utterances."""
    held = sum(len(h.test) + len(h.validation) for client in population.clients for h in client.holdings.values())
    rows = held * len(study.arms) * (len(study.branches) + 1)
    if rows > _ROWS_WORTH_A_NOTICE:
        yield (
            f"This study ends with about {rows / 1e6:,.0f} million rows of predictions, which need about "
            f"{rows * _GB_PER_ROW:,.0f} GB of memory. Fewer clients, seeds or test utterances need less."
        )
