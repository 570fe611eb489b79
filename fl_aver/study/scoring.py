"""Scores finished trainings on each client's held-out utterances."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np

from fl_aver.corpus.utterance import Subset, Utterance, grouped
from fl_aver.federation.simulation.threads import Threads, calls_at_once
from fl_aver.progress import track
from fl_aver.study.finished import Finished
from fl_aver.study.jobs import Place
from fl_aver.training.client import Client
from fl_aver.training.decision import calibrated, decide, vote

_HELD_OUT: tuple[Subset, ...] = ("test", "validation")
# A pass over fewer utterances costs more to set up than to compute.
_FEWEST_IN_PASS = 8


@dataclass(frozen=True, eq=False)
class HeldOut:
    place: Place
    client: Client
    subset: Subset
    utterances: Sequence[Utterance]


@dataclass(frozen=True)
class Decided:
    # By branch and fusion, a row for each utterance. NaN where a branch has no answer.
    probabilities: dict[str, np.ndarray]
    # By branch, a row for each utterance: its windows, and how many of them were right.
    windows: dict[str, np.ndarray]


def score(finished: Finished) -> list[tuple[HeldOut, Decided]]:
    """In the order of places, and of clients within each."""
    parts = [
        HeldOut(place, client, subset, utterances)
        for place in finished.scored
        for client in finished.present(place)
        if _has_a_score(finished, place, client)
        for subset in _HELD_OUT
        if (utterances := client.holdings[place.seed, place.fold].subset(subset))
    ]
    passes = list(grouped(parts, partial(_pass_of, finished)).values())
    lanes = calls_at_once(len(passes), finished.study.threads, "cpu")
    results = chain.from_iterable(Threads().run([partial(_decide, finished, shared) for shared in passes], lanes))
    decided = dict(track(results, "Scoring", len(parts)))
    return [(part, decided[part]) for part in parts]


def _has_a_score(finished: Finished, place: Place, client: Client) -> bool:
    """A site with one label would score 100%, and one without a model would give a gain over mere chance."""
    trainings = finished.trainings[place]
    if not trainings[0].sites:
        return True
    has_model = any(finished.model_files(place, client, training) for training in trainings)
    return has_model and client.used_classes(trainings[0]).sum() > 1


def _pass_of(finished: Finished, part: HeldOut) -> Hashable:
    """Clients with the same models and labels share a pass if they hold the same utterances, or very few."""
    trainings = finished.trainings[part.place]
    models = tuple(finished.model_files(part.place, part.client, t) for t in trainings)
    labels = part.client.used_classes(trainings[0]).tobytes()
    few = len(part.utterances) < _FEWEST_IN_PASS
    return part.place, part.subset, models, labels, few or tuple(map(_identity, part.utterances))


def _identity(utterance: Utterance) -> Hashable:
    """Under `conditions`, clients may hold one take with different labels or modalities."""
    return utterance.id, utterance.emotion, *utterance.content


def _decide(finished: Finished, parts: Sequence[HeldOut]) -> list[tuple[HeldOut, Decided]]:
    distinct = {_identity(utterance): utterance for part in parts for utterance in part.utterances}
    place, utterances = parts[0].place, list(distinct.values())
    holder = finished.model_holder(place, parts[0].client)
    voted: dict[str, np.ndarray] = {}
    windows: dict[str, np.ndarray] = {}
    allowed: dict[str, np.ndarray] = {
        t.name: finished.allowed_classes(place, parts[0].client, t) for t in finished.trainings[place]
    }
    for training in finished.trainings[place]:
        examples = holder.examples_of(training, utterances)
        if (probabilities := holder.predict(training, examples, allowed[training.name])) is None:
            voted[training.name] = np.full((len(utterances), len(training.classes)), np.nan)
            continue
        voted[training.name] = vote(probabilities, examples.counts, finished.study.voting)
        right = examples.owners[probabilities.argmax(axis=1) == examples.labels]
        windows[training.name] = np.column_stack([examples.counts, np.bincount(right, minlength=len(utterances))])
    voted |= decide(finished.study.fusion, voted, allowed)
    voted = calibrated(voted, finished.temperatures(place, parts[0].client))
    row_of = {identity: row for row, identity in enumerate(distinct)}

    def own(part: HeldOut) -> Decided:
        rows = [row_of[_identity(utterance)] for utterance in part.utterances]
        return Decided(*({name: values[rows] for name, values in found.items()} for found in (voted, windows)))

    return [(part, own(part)) for part in parts]
