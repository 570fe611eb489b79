"""Lays a finished study's results out as tables."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from fl_aver.corpus.holdings import REFIT
from fl_aver.corpus.utterance import NO_SPEAKER, SUBSETS
from fl_aver.results.tables import COLUMNS, Tables, probability_columns
from fl_aver.study.finished import Finished
from fl_aver.study.jobs import Place
from fl_aver.study.scoring import Decided, HeldOut, score
from fl_aver.training.client import Client
from fl_aver.training.store import Record, TrainingStore

MOST_EMBEDDINGS = 400


def tabulate(finished: Finished) -> Tables:
    scored, classes = score(finished), finished.trainings[finished.showcase][0].classes
    tested, validated = ([one for one in scored if one[0].subset == subset] for subset in ("test", "validation"))
    return Tables(
        predictions=_predictions(tested, classes),
        validation=_predictions(validated, classes),
        windows=pd.DataFrame(_windows(tested), columns=COLUMNS["windows"]),
        holdings=pd.DataFrame(_holdings(finished.clients)),
        speakers=pd.DataFrame(_speakers(finished.clients), columns=COLUMNS["speakers"]),
        rounds=rounds_table(_stores(finished)),
        embeddings=pd.DataFrame(_embeddings(finished)) if finished.study.embeddings else None,
    )


def rounds_table(stores: Iterable[tuple[Place, str, TrainingStore]]) -> pd.DataFrame:
    """The histories of these trainings, each given with its place and branch."""
    rows = [
        (*place.columns, branch, *vars(record).values())
        for place, branch, store in stores
        for record in store.history()
    ]
    return pd.DataFrame(rows, columns=["seed", "fold", "arm", "branch", *(field.name for field in fields(Record))])


def left_out_caveats(rounds: pd.DataFrame) -> list[str]:
    left_out = int(rounds["left_out"].sum())
    return [f"{left_out} update(s) were late or refused, and left out; rounds.csv says whose."] if left_out else []


def _predictions(scored: Sequence[tuple[HeldOut, Decided]], classes: Sequence[str]) -> pd.DataFrame:
    """One frame is built at the end, since a frame per client is slow with many clients."""
    if not scored:
        return pd.DataFrame()
    rows, probabilities = [], []
    for part, decided in scored:
        where = (*part.place.columns, part.client.name)
        takes = [("" if u.speaker == NO_SPEAKER else u.speaker, u.id, u.emotion) for u in part.utterances]
        for branch, voted in decided.probabilities.items():
            known = np.flatnonzero(~np.isnan(voted[:, 0]))
            probabilities.append(voted[known])
            rows += [(*where, *takes[index], branch) for index in known.tolist()]
    keys = pd.DataFrame(rows, columns=COLUMNS["predictions"])
    return keys.join(pd.DataFrame(np.concatenate(probabilities), columns=probability_columns(list(classes))))


def _windows(scored: Sequence[tuple[HeldOut, Decided]]) -> Iterator[tuple[Any, ...]]:
    for part, decided in scored:
        for branch, counts in decided.windows.items():
            if counts.any():
                yield *part.place.columns, part.client.name, branch, *counts.sum(axis=0)


def _holdings(clients: Sequence[Client]) -> Iterator[dict[str, Any]]:
    for client in clients:
        for (seed, fold), holding in client.holdings.items():
            for subset in SUBSETS if fold != REFIT else ():
                where = {"seed": seed, "fold": fold, "client": client.name, "subset": subset}
                for emotion, count in sorted(Counter(u.emotion for u in holding.subset(subset)).items()):
                    yield {**where, "emotion": emotion, "utterances": count}


def _speakers(clients: Sequence[Client]) -> Iterator[tuple[Any, ...]]:
    for client in clients:
        for (seed, fold), holding in client.holdings.items():
            takes = Counter(u.speaker for u in holding.train if u.speaker != NO_SPEAKER and fold != REFIT)
            yield from ((seed, fold, client.name, *counted) for counted in sorted(takes.items()))


def _stores(finished: Finished) -> Iterator[tuple[Place, str, TrainingStore]]:
    """Each training once, however many clients have its model."""
    for place in finished.scored:
        clients = finished.present(place)
        for training in finished.trainings[place]:
            users = {files[0]: c for c in clients if (files := finished.model_files(place, c, training))}
            for client in users.values():
                yield place, training.name, finished.model_holder(place, client).store(training)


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
