"""Scores finished trainings on each client's held-out utterances, and lays the results out as tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fl_aver.corpus.utterance import NO_SPEAKER, SUBSETS, Utterance
from fl_aver.federation.lanes import Lanes, lanes_for
from fl_aver.progress import track
from fl_aver.results.tables import Tables, probability_columns
from fl_aver.study.config import Study
from fl_aver.study.jobs import Place
from fl_aver.training.client import Client
from fl_aver.training.decision import vote
from fl_aver.training.plan import Training

MOST_EMBEDDINGS = 400


@dataclass(frozen=True)
class Finished:
    """A study's trainings, and the clients that hold their models."""

    study: Study
    trainings: Mapping[Place, Sequence[Training]]
    clients: Sequence[Client]
    pooled: Client | None = None

    def present(self, place: Place) -> list[Client]:
        return [client for client in self.clients if (place.seed, place.fold) in client.holdings]

    def model_holder(self, place: Place, client: Client) -> Client:
        return self.pooled if self.pooled and place.arm == "centralized" else client

    @property
    def showcase(self) -> Place:
        """The place whose model is handed over: the first seed and fold, so no score chooses it."""
        preference = ("federated", "centralized", "local")
        return min(self.trainings, key=lambda place: preference.index(place.arm))


class _Predictions:
    """Gathers columns and builds one frame at the end, since a frame per client is slow with many clients."""

    def __init__(self) -> None:
        self.rows: list[tuple[Any, ...]] = []
        self.probabilities: list[np.ndarray] = []

    def add(self, place: Place, client: str, utterances: Sequence[Utterance], voted: Mapping[str, np.ndarray]) -> None:
        for branch, probabilities in voted.items():
            known = ~np.isnan(probabilities[:, 0])
            self.probabilities.append(probabilities[known])
            self.rows += [
                (*place, client, "" if u.speaker == NO_SPEAKER else u.speaker, u.id, u.emotion, branch)
                for u, is_known in zip(utterances, known, strict=True)
                if is_known
            ]

    def frame(self, classes: Sequence[str]) -> pd.DataFrame:
        if not self.rows:
            return pd.DataFrame()
        keys = pd.DataFrame(self.rows, columns=[*Place._fields, "client", "speaker", "utterance", "label", "branch"])
        return keys.join(pd.DataFrame(np.concatenate(self.probabilities), columns=probability_columns(list(classes))))


def tabulate(finished: Finished) -> Tables:
    predictions, validation, windows = _Predictions(), _Predictions(), []
    work = [(place, client) for place in finished.trainings for client in finished.present(place)]

    def score(place: Place, client: Client) -> list[tuple[Any, ...]]:
        holding = client.holdings[place.seed, place.fold]
        parts = ((holding.test, predictions), (holding.validation, validation))
        return [(held, table, *_decide(finished, place, client, held)) for held, table in parts if held]

    lanes = lanes_for(len(work), finished.study.threads, "cpu")
    scored = track(Lanes().run([partial(score, *item) for item in work], lanes), "Scoring", len(work))
    for (place, client), parts in zip(work, scored, strict=True):
        for utterances, table, voted, counts in parts:
            table.add(place, client.name, utterances, voted)
            if table is predictions:
                windows += [{**place._asdict(), "client": client.name, **count} for count in counts]
    classes = finished.trainings[finished.showcase][0].classes
    return Tables(
        predictions=predictions.frame(classes),
        validation=validation.frame(classes),
        windows=pd.DataFrame(windows),
        holdings=pd.DataFrame(_holdings(finished.clients)),
        rounds=pd.DataFrame(_rounds(finished)),
        embeddings=pd.DataFrame(_embeddings(finished)) if finished.study.embeddings else None,
    )


def _decide(
    finished: Finished, place: Place, client: Client, utterances: Sequence[Utterance]
) -> tuple[dict[str, np.ndarray], list[dict[str, Any]]]:
    """Each branch's voted probabilities with the fused ones, and how many windows each branch got right."""
    holder = finished.model_holder(place, client)
    voted: dict[str, np.ndarray] = {}
    counts = []
    for training in finished.trainings[place]:
        examples = holder.examples_of(training, utterances)
        if (probabilities := holder.predict(training, examples)) is None:
            voted[training.name] = np.full((len(utterances), len(training.classes)), np.nan)
            continue
        voted[training.name] = vote(probabilities, examples.counts, finished.study.voting)
        correct = int((probabilities.argmax(axis=1) == examples.labels).sum())
        counts.append({"branch": training.name, "windows": len(examples), "correct": correct})
    return voted | finished.study.fusion.fuse(voted), counts


def _holdings(clients: Sequence[Client]) -> Iterator[dict[str, Any]]:
    for client in clients:
        for (seed, fold), holding in client.holdings.items():
            for subset in SUBSETS:
                where = {"seed": seed, "fold": fold, "client": client.name, "subset": subset}
                for emotion, count in sorted(Counter(u.emotion for u in holding.subset(subset)).items()):
                    yield {**where, "emotion": emotion, "utterances": count}


def _rounds(finished: Finished) -> Iterator[dict[str, Any]]:
    for place, trainings in finished.trainings.items():
        holders = [finished.model_holder(place, client) for client in finished.present(place)]
        for training in trainings:
            stores = [holder.store(training) for holder in holders if holder.model_files(training)]
            for store in {store.folder: store for store in stores}.values():
                for record in store.history():
                    yield {**place._asdict(), "branch": training.name, **vars(record)}


def _embeddings(finished: Finished) -> Iterator[dict[str, Any]]:
    """Those of one model, since different models' spaces cannot be drawn together."""
    place = finished.showcase
    clients = finished.present(place)
    holder = finished.model_holder(place, clients[0])
    tested = list({u.id: u for client in clients for u in client.holdings[place.seed, place.fold].test}.values())
    sample = tested[:: len(tested) // (MOST_EMBEDDINGS + 1) + 1]
    for training in finished.trainings[place]:
        examples = holder.examples_of(training, sample)
        if len(examples) and holder.model_files(training):
            vectors = holder.learner(training).embeddings(holder.weights(training), examples)
            for utterance, vector, count in zip(sample, vectors, examples.counts, strict=True):
                if count:
                    what = {"label": utterance.emotion, "utterance": utterance.id, "vector": vector}
                    yield {"branch": training.name, "arm": place.arm, **what}
