"""Accuracy, UAR and macro-F1, all made from counts of decisions."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from fl_aver.results.tables import probability_columns

METRICS = ["accuracy", "uar", "f1"]
ARMS = ["local", "federated", "centralized", "others"]
FUSIONS = ["late", "middle", "early", "fused"]
BRANCHES = ["audio", "video", "text", *FUSIONS]
_RANK = {name: rank for rank, name in enumerate(ARMS + BRANCHES)}


def in_order(names: Iterable[str]) -> list[str]:
    """Distinct arms or branches in their usual order."""
    return sorted(set(names), key=lambda name: (_RANK.get(name, len(_RANK)), name))


def leading_arm(arms: Iterable[str]) -> str | None:
    """The arm that a run is about: the federated one, if it is there."""
    ordered = in_order(arms)
    return next((arm for arm in ("federated", "centralized") if arm in ordered), next(reversed(ordered), None))


def naturally(names: Iterable[str]) -> list[str]:
    """Distinct names, with `client2` before `client10`."""
    return sorted(set(names), key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), name), name))


def tally(predictions: pd.DataFrame, counts: pd.DataFrame, classes: list[str]) -> pd.DataFrame:
    """Decisions in one form, whether single predictions or only counts are known.

    `label` and `predicted` are indices into `classes`. `cluster` numbers the units that are independent of each other:
    speakers, utterances where no speaker is named, and sites where there are only counts. Decisions on the same
    utterance have the same number in `utterance`.
    """
    index = pd.Index(classes)
    if predictions.empty:
        source = counts[counts["count"] > 0]
        predicted, count = index.get_indexer(source["predicted"]), source["count"].to_numpy()
        cluster, confidence = pd.factorize(source["client"])[0], np.full(len(source), np.nan)
        utterance = np.arange(len(source))
    else:
        source = predictions
        shares = source[probability_columns(classes)].to_numpy()
        predicted, confidence, count = shares.argmax(axis=1), shares.max(axis=1), np.ones(len(source), int)
        utterance, unnamed = pd.factorize(source["utterance"])[0], (source["speaker"] == "").to_numpy()
        cluster = np.where(unnamed, -1 - utterance, pd.factorize(source["speaker"])[0])
    label = index.get_indexer(source["label"])
    if (label < 0).any() or (predicted < 0).any():
        raise ValueError(f"a label is not one of the classes {classes}")
    keys = source[["seed", "fold", "arm", "branch", "client"]]
    keys = keys.astype(dict.fromkeys(["arm", "branch", "client"], "category"))
    keys = keys.assign(cluster=cluster, utterance=utterance)
    return keys.assign(label=label, predicted=predicted, confidence=confidence, count=count)


def margins(decisions: pd.DataFrame, group: np.ndarray, groups: int, classes: int) -> np.ndarray:
    """Per group and class: the right decisions, the true members, and the decisions for it. Shape (3, groups, classes).

    These add over groups, and every score is a function of them.
    """
    label, predicted, count = (decisions[name].to_numpy() for name in ("label", "predicted", "count"))
    parts = [(label, count * (label == predicted)), (label, count), (predicted, count)]
    sums = [np.bincount(group * classes + column, weights, groups * classes) for column, weights in parts]
    return np.reshape(sums, (3, groups, classes))


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return np.divide(above, below, out=np.zeros(above.shape), where=below > 0)


def metrics(counted: np.ndarray) -> np.ndarray:
    """Shape (groups, METRICS). UAR runs over the classes that occur, F1 over those that occur or are predicted."""
    right, members, called = counted
    accuracy = _ratio(right.sum(1), members.sum(1))
    uar = _ratio(_ratio(right, members).sum(1), (members > 0).sum(1))
    f1 = _ratio(_ratio(2 * right, members + called).sum(1), (members + called > 0).sum(1))
    return np.stack([accuracy, uar, f1], axis=1)


def _grouped(decisions: pd.DataFrame, keys: list[str], classes: int) -> tuple[pd.DataFrame, np.ndarray]:
    groups = decisions.groupby(keys, observed=True)
    names = groups.size().index.to_frame(index=False).astype(str)
    return names, margins(decisions, groups.ngroup().to_numpy(), len(names), classes)


def client_scores(decisions: pd.DataFrame, classes: int) -> pd.DataFrame:
    """One row per arm, branch, client and seed, each over all folds."""
    names, counted = _grouped(decisions, ["arm", "branch", "client", "seed"], classes)
    return names.astype({"seed": int}).join(pd.DataFrame(metrics(counted), columns=METRICS))


def mean_scores(by_client: pd.DataFrame) -> pd.DataFrame:
    """One row per arm and branch: the mean of `client_scores` over clients and seeds."""
    means = by_client.groupby(["arm", "branch"], as_index=False)[METRICS].mean()
    return means.sort_values(["branch", "arm"], key=lambda names: names.map(_RANK), ignore_index=True)


def emotion_scores(decisions: pd.DataFrame, classes: list[str], keys: list[str]) -> pd.DataFrame:
    """Precision, recall and F1 of each emotion from the pooled decisions of each group; NaN where undefined."""
    names, (right, members, called) = _grouped(decisions, keys, len(classes))
    with np.errstate(invalid="ignore"):
        values = {"precision": right / called, "recall": right / members, "f1": 2 * right / (members + called)}
    rows = names.loc[names.index.repeat(len(classes))].reset_index(drop=True)
    return rows.assign(emotion=classes * len(names), **{name: value.ravel() for name, value in values.items()})
