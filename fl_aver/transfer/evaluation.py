"""Scores a saved model on a corpus, over the labels that both have."""

from collections import Counter
from collections.abc import Iterator, Sequence
from time import perf_counter
from typing import Any

import pandas as pd

from fl_aver.corpus.names import natural
from fl_aver.corpus.utterance import NO_SPEAKER, Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.hashing import digest
from fl_aver.inference.bundle import MANIFEST, checksum
from fl_aver.inference.predictor import Prediction, Predictor
from fl_aver.progress import track
from fl_aver.results.folder import Run, Tables, write_run
from fl_aver.results.tables import COLUMNS, probability_columns
from fl_aver.settings import plain
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import using_cache
from fl_aver.study.output import begin_writing, check_same_recordings, claimed_output, recordings_key
from fl_aver.transfer.reading import SavedModel, Takes, read_takes

ARM = "model"
_WHOLE_CORPUS = "all"


def evaluate_model(model: SavedModel, study: Study, client: str | None = None) -> Run:
    start, folder = perf_counter(), study.output_dir.expanduser()
    client = client and model.bundle.known(client)
    config = {key: value for key, value in plain(study).items() if key in ("dataset", "split", "output_dir")}
    config |= {"model": str(model.folder), "client": client}
    with claimed_output(folder, config), using_cache(study.cache_dir.expanduser().resolve(), study.cache_limit_gb):
        takes = read_takes(model, study)
        files = [checksum(path.read_bytes()) for path in sorted(model.folder.glob("*.*")) if path.is_file()]
        check_same_recordings(folder, recordings := digest(recordings_key(takes.listing), files))
        tested = takes.listing.utterances
        answers = list(_answers(model, takes, client))
        if not answers:
            known = model.predictor(client or model.bundle.default_client).known_classes
            raise UserError(
                f"The model knows {', '.join(known)}, and fewer than two of those label recordings that it can read "
                f"here ({', '.join(sorted({u.emotion for u in tested}))}). Map the labels with dataset.labels."
            )
        classes = sorted({utterance.emotion for _, utterance, _ in answers})
        facts = {
            "protocol": _protocol(model, study, takes, answers, classes),
            "recordings": recordings,
            "skipped": [vars(skipped) for skipped in takes.listing.skipped],
            "timings": {"total": perf_counter() - start},
        }
        begin_writing(folder)
        return write_run(folder, config, facts, _tables(answers, classes))


# The site, the utterance, and what the model makes of it.
Answers = Sequence[tuple[str, Utterance, Prediction]]


def _answers(model: SavedModel, takes: Takes, client: str | None) -> Iterator[tuple[str, Utterance, Prediction]]:
    """A site gets its own head if the model has one by its name."""
    predictors: dict[str, Predictor] = {}
    sites = grouped(takes.listing.utterances, lambda u: u.client or _WHOLE_CORPUS)
    for site in sorted(sites, key=natural):
        own_head = site in model.bundle.clients and model.bundle.provenance["protocol"].get("own_test_sets")
        name = client or (site if own_head else model.bundle.default_client)
        if name not in predictors:
            predictors[name] = model.predictor(name)
        shared = {u.emotion for u in sites[site]}.intersection(predictors[name].known_classes)
        if len(shared) > 1:
            predictor, own = predictors[name].among(shared), [u for u in sites[site] if u.emotion in shared]
            for utterance in track(own, f"Scoring {site}", len(own)):
                if (prediction := predictor.decide(takes.windows(utterance))).probabilities:
                    yield site, utterance, prediction


def _tables(answers: Answers, classes: list[str]) -> Tables:
    rows = [
        (
            0,
            0,
            ARM,
            site,
            "" if u.speaker == NO_SPEAKER else u.speaker,
            u.id,
            u.emotion,
            branch,
            *map(shares.get, classes),
        )
        for site, u, prediction in answers
        for branch, shares in (prediction.branches | {"fused": prediction.probabilities}).items()
    ]
    held = Counter((site, u.emotion) for site, u, _ in answers)
    holdings = [(0, 0, site, "test", emotion, count) for (site, emotion), count in sorted(held.items())]
    return Tables(
        predictions=pd.DataFrame(rows, columns=[*COLUMNS["predictions"], *probability_columns(classes)]),
        holdings=pd.DataFrame(holdings, columns=COLUMNS["holdings"]),
    )


def _protocol(model: SavedModel, study: Study, takes: Takes, answers: Answers, classes: list[str]) -> dict[str, Any]:
    scored = {utterance.id for _, utterance, _ in answers}
    provenance = model.bundle.provenance
    corpora = dict.fromkeys(facts["corpus"] for facts in (provenance["protocol"], *provenance.get("adapted", ())))
    caveats = [
        f"The model was trained on {' and '.join(corpora)}. If it has heard these recordings "
        f"or speakers, the scores are too high for new ones; its {MANIFEST} says what it has seen.",
        *study.dataset.caveats,
        *takes.listing.notes,
    ]
    if left := Counter(u.emotion for u in takes.listing.utterances if u.id not in scored):
        labels = ", ".join(f"{emotion} ({count:,})" for emotion, count in sorted(left.items()))
        caveats.append(f"Not scored, as the model lacks their label or cannot read them: {labels}.")
    if unfamiliar := sum(bool(prediction.unfamiliar) for *_, prediction in answers):
        caveats.append(
            f"{unfamiliar:,} of {len(answers):,} recordings are unlike those that the model was trained on. "
            "`fl-aver adapt` fits it to them."
        )
    return {
        "corpus": study.dataset.title,
        "synthetic": study.dataset.synthetic,
        "licence": study.dataset.licence,
        "caveats": caveats,
        "classes": classes,
        "split": "named test" if takes.names_test else None,
        "clients": len({site for site, *_ in answers}),
        "utterances": len(answers),
        "speakers": len({utterance.speaker for _, utterance, _ in answers} - {NO_SPEAKER}),
        "voting": model.bundle.voting,
    }
