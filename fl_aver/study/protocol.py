"""How a study was measured, as its summary and its model's card state it."""

from typing import Any

from fl_aver.corpus.holdings import REFIT, split_at_site
from fl_aver.corpus.splits import SpeakerDependent
from fl_aver.corpus.utterance import NO_SPEAKER, grouped, names_speakers
from fl_aver.corpus.votes import agreement
from fl_aver.study.config import Study
from fl_aver.study.preparation import Population
from fl_aver.study.saved_start import start_caveats


def protocol(study: Study, population: Population) -> dict[str, Any]:
    corpus, utterances = study.dataset, population.listing.utterances
    sites = grouped(utterances, lambda u: u.client).values() if population.sites else ()
    splits = [split_at_site(study.split, own) for own in sites] or [study.split.suited_to(utterances)]
    return {
        "corpus": corpus.title,
        "synthetic": corpus.synthetic,
        "licence": corpus.licence,
        "caveats": [*corpus.caveats, *population.listing.notes, *study.split.notes(utterances), *start_caveats(study)],
        "agreement": agreement(population.listing.votes.values()),
        "classes": list(population.classes),
        "split": " or ".join(dict.fromkeys(split.title for split in splits)),
        "partition": study.partition.suited_to(utterances).title,
        "clients": population.scored_clients,
        "own_test_sets": population.sites,
        "heard_test_speakers": _heard_test_speakers(study, population),
        "folds": population.folds,
        "seeds": list(study.seeds),
        "utterances": len(utterances),
        "speakers": len({utterance.speaker for utterance in utterances}) if names_speakers(utterances) else 0,
        "voting": study.voting,
    }


def _heard_test_speakers(study: Study, population: Population) -> int:
    """The test speakers who are also trained on, unless that is what the split is meant to do."""
    if isinstance(study.split.suited_to(population.listing.utterances), SpeakerDependent):
        return 0
    heard: set[str] = set()
    for place in (place for place in population.pooled.holdings if place[1] != REFIT):
        holdings = [client.holdings[place] for client in population.clients if place in client.holdings]
        # Slices share one test set.
        tests = {id(holding.test): holding.test for holding in holdings}.values()
        heard |= {u.speaker for h in holdings for u in h.train} & {u.speaker for test in tests for u in test}
    return len(heard - {NO_SPEAKER})
