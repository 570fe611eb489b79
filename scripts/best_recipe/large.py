"""Compares recipes for `experiment=best_large` on the validation speakers of several corpora.

usage: large.py SITES.yaml [OVERRIDES]

Each site's speakers are dealt to three folds. A head is fitted to one fold, and validated on another. So no head is
trained on, or scored on, the third: the test fold that it speaks for.
"""

import sys
from dataclasses import replace

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score

from fl_aver.branches.hub import HubAudio
from fl_aver.corpus.utterance import Utterance, grouped
from fl_aver.features.cache import open_features
from fl_aver.features.twins import load_distinct
from fl_aver.overrides import load_study
from fl_aver.study.config import Study
from fl_aver.training.decision import softmax, vote
from fl_aver.training.machine import computing

STATISTICS = ("deviation", "mean", "trend")
START = HubAudio(
    weights="openai/whisper-small", layers=(4, 5, 6, 7), cached_layers=10, reads="units", pooling=("mean",)
)
CHANGES = [
    {},
    {"layers": (4, 6, 8, 10)},
    {"layers": (6, 7, 8, 9)},
    {"layers": (7, 8, 9, 10)},
    {"shrinkage": 1.2},
    {"pooling": ("deviation",)},
    {"pooling": ("deviation", "mean")},
    {"pooling": ("deviation", "mean"), "layers": (3, 4, 5, 6, 7)},
    {"pooling": ("deviation", "mean"), "layers": (4, 5, 6)},
    {"pooling": STATISTICS},
]


@torch.no_grad()
def validation_uar(branch: HubAudio, study: Study, takes: list[Utterance]) -> float:
    # All statistics are cached together, so that the encoder runs once for them too.
    cache = open_features(replace(branch, pooling=STATISTICS).front_end(), study.cache_dir.expanduser())
    broken = cache.fill(takes)
    folds = study.split.test_sets(takes, study.seeds[0])
    windows = {u: rows for u in range(len(takes)) if takes[u].id not in broken and len(rows := cache.windows(takes[u]))}
    takes, counts = [takes[u] for u in windows], np.array([len(rows) for rows in windows.values()])
    rows = np.concatenate(list(windows.values())).reshape(counts.sum(), -1, len(STATISTICS), len(branch.layers))
    inputs = torch.tensor(rows[:, :, [STATISTICS.index(name) for name in branch.pooling]]).flatten(1)
    classes, labels = np.unique([u.emotion for u in takes], return_inverse=True)
    truth, answers = [], []
    for fold in folds:
        fitted = np.array([u.id in fold for u in takes])
        head, train = branch.linear_head(inputs.shape[1], len(classes)), fitted.repeat(counts)
        for stage in head.stages:
            head.absorb(stage, head.measure(stage, inputs[train], torch.tensor(labels.repeat(counts)[train])))
        answers.extend(vote(softmax(head(inputs[~train]).numpy()), counts[~fitted], "mean").argmax(axis=1))
        truth.extend(labels[~fitted])
    return 100 * balanced_accuracy_score(truth, answers)


def main() -> None:
    study = load_study(
        ["experiment=best", "dataset=sites", f"dataset.root={sys.argv[1]}", "split.folds=3", *sys.argv[2:]]
    )
    sites = grouped(load_distinct(study.dataset, study.cache_dir.expanduser()).utterances, lambda u: u.client)
    print(f"| Change | {' | '.join(sites)} | Mean |")
    for change in CHANGES:
        with computing(study.threads):
            scores = [validation_uar(replace(START, **change), study, list(takes)) for takes in sites.values()]
        print(f"| {change} | {' | '.join(f'{score:.1f}' for score in [*scores, np.mean(scores)])} |", flush=True)


if __name__ == "__main__":
    main()
