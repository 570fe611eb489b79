"""A membership test: does a model's confidence in an utterance's label tell whether it was trained on?"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fl_aver.corpus.utterance import Utterance
from fl_aver.study.finished import Finished
from fl_aver.training.client import Client
from fl_aver.training.plan import Training


def membership(finished: Finished) -> list[dict[str, Any]]:
    """By arm and branch, the AUC of a client's training utterances against its test ones: the mean over all models."""
    from sklearn.metrics import roc_auc_score

    found = defaultdict(list)
    for place in (place for place in finished.scored if not place.without):
        for client in finished.present(place):
            holder, holding = finished.model_holder(place, client), client.holdings[place.seed, place.fold]
            for training in finished.trainings[place]:
                members, others = (_confidence(holder, training, held) for held in (holding.train, holding.test))
                if len(members) and len(others):
                    truth = np.repeat([True, False], [len(members), len(others)])
                    found[place.arm, training.name].append(roc_auc_score(truth, np.concatenate([members, others])))
    return [{"arm": arm, "branch": branch, "auc": float(np.mean(aucs))} for (arm, branch), aucs in found.items()]


def _confidence(holder: Client, training: Training, utterances: Sequence[Utterance]) -> np.ndarray:
    """Each utterance's mean log-odds of its label. Unlike a probability, they do not round to one."""
    examples = holder.examples_of(training, utterances)
    if (probabilities := holder.predict(training, examples, np.ones(len(training.classes), bool))) is None:
        return np.empty(0)
    own = np.eye(len(training.classes), dtype=bool)[examples.labels]
    right, wrong = (np.where(part, probabilities, 0).sum(axis=1).clip(1e-30) for part in (own, ~own))
    present = examples.counts > 0
    return np.bincount(examples.owners, np.log(right / wrong), len(utterances))[present] / examples.counts[present]
