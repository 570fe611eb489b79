"""Runs with made-up predictions, for testing what is computed and drawn from them."""

import itertools

import numpy as np
import pandas as pd

from fl_aver.results.folder import Tables, write_run

EMOTIONS = ["anger", "disgust", "fear", "happiness", "sadness", "surprise"]
HOSTILE = ["007", "NA", "=1+1", "'=x", "<script>alert(1)</script>", "a&b_$%#{}~^\\input{x}", '[/b], "é"\r\n;']
SKILL = {"local": 1.2, "federated": 1.9, "centralized": 2.1}


def tables(classes=EMOTIONS, clients=("1", "2", "3"), speakers=4, skill=SKILL, seeds=1, branches=("audio", "fused")):
    """Each client has its own speakers, with two test takes of each emotion."""
    random = np.random.default_rng(0)
    takes = [
        (client, f"{client}{speaker or ''}", f"{client}{speaker}/{label}/{take}", label)
        for client, speaker, label, take in itertools.product(clients, range(speakers), classes, range(2))
    ]
    takes = pd.DataFrame(takes, columns=["client", "speaker", "utterance", "label"])
    truth = np.eye(len(classes))[[classes.index(label) for label in takes["label"]]]
    hard = random.normal(size=truth.shape)
    predictions, rounds = [], []
    for seed, arm, branch in itertools.product(range(seeds), skill, branches):
        scores = np.exp(truth * skill[arm] + hard + random.normal(0, 0.4, truth.shape))
        shares = pd.DataFrame(scores / scores.sum(1, keepdims=True), columns=[f"p_{name}" for name in classes])
        predictions.append(takes.assign(seed=seed, fold=0, arm=arm, branch=branch).join(shares))
        for client, number in itertools.product(["all"] if arm == "centralized" else clients, range(1, 6)):
            loss, sent = 2 / (1 + number * skill[arm]), 1000 * (arm == "federated")
            if branch != "fused":
                rounds.append((seed, 0, arm, branch, client, number, loss, np.nan, 1 - loss, 0.5, sent))
    predictions = pd.concat(predictions, ignore_index=True)
    measured = ["loss", "validation_loss", "validation_score", "seconds", "bytes_sent"]
    windows = predictions[["seed", "fold", "arm", "client", "branch"]].drop_duplicates().query("branch != 'fused'")
    holdings = (
        takes.groupby(["client", "label"], as_index=False).size().set_axis(["client", "emotion", "utterances"], axis=1)
    )
    return {
        "predictions": predictions,
        "validation": predictions[::2],
        "windows": windows.assign(windows=200, correct=90),
        "holdings": holdings.assign(seed=0, fold=0, subset="train"),
        "rounds": pd.DataFrame(rounds, columns=["seed", "fold", "arm", "branch", "client", "round", *measured]),
    }


def write(folder, frames=None, classes=EMOTIONS, config=None, **facts):
    frames = tables(classes) if frames is None else frames
    protocol = {"corpus": "Made-up", "synthetic": True, "classes": classes, "split": "speaker_dependent", "folds": 1}
    facts = {"protocol": protocol, "skipped": [], "timings": {"total": 2.0}, **facts}
    return write_run(folder, config or {"output_dir": str(folder)}, facts, Tables(**frames))


def as_counts(run):
    """What the sites of this run would tell a coordinator."""
    predicted = run.predictions.filter(regex="^p_").idxmax(axis=1).str[2:]
    keys = ["seed", "fold", "arm", "client", "branch", "label", "predicted"]
    return run.predictions.assign(predicted=predicted).groupby(keys).size().reset_index(name="count")


def embeddings(classes=EMOTIONS):
    """Each class is a tight cluster of its own."""
    random = np.random.default_rng(0)
    rows = [
        (branch, "federated", label, f"{label}/{take}", 9 * np.eye(size)[number] + random.normal(size=size))
        for branch, size in (("audio", 16), ("video", 24))
        for number, label in enumerate(classes)
        for take in range(4)
    ]
    return pd.DataFrame(rows, columns=["branch", "arm", "label", "utterance", "vector"])
