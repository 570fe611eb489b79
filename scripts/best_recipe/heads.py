"""Fits the closed-form heads straight from cached features, which is what a federation's sums come to."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch

from fl_aver.branches.linear import LinearBranch
from fl_aver.corpus.utterance import Utterance
from fl_aver.features.cache import open_features
from fl_aver.features.front_end import FrontEnd
from fl_aver.models.network import Network
from fl_aver.study.config import Study
from fl_aver.training.decision import softmax, vote


@dataclass(frozen=True)
class Windows:
    rows: np.ndarray
    # How many of the rows each utterance has.
    counts: np.ndarray

    def of(self, chosen: np.ndarray) -> torch.Tensor:
        return torch.tensor(self.rows[chosen.repeat(self.counts)])


def extracted(study: Study, front_end: FrontEnd, utterances: Sequence[Utterance], with_copies: bool = False) -> Windows:
    features = open_features(front_end, study.cache_dir)
    features.fill(utterances)
    windows = [features.windows(utterance, with_copies) for utterance in utterances]
    return Windows(np.concatenate([rows for rows in windows if len(rows)]), np.array([len(rows) for rows in windows]))


def fold_tests(study: Study, utterances: Sequence[Utterance]) -> list[np.ndarray]:
    """For each fold, which of the utterances it tests on."""
    return [np.array([u.id in test for u in utterances]) for test in study.split.test_sets(utterances, study.seeds[0])]


def validation_sets(study: Study, utterances: Sequence[Utterance]) -> list[np.ndarray]:
    """Each pair of folds is held out together, and each of the two validates for the other."""
    return [first | second for first, second in combinations(fold_tests(study, utterances), 2)]


@torch.no_grad()
def fitted(branch: LinearBranch, windows: Windows, labels: np.ndarray, train: np.ndarray) -> Network:
    inputs, targets = windows.of(train), torch.tensor(labels[train].repeat(windows.counts[train]))
    network = branch.linear_head(inputs.shape[1], labels.max() + 1)
    for stage in network.stages:
        network.absorb(stage, network.measure(stage, inputs, targets))
    return network


@torch.no_grad()
def voted(study: Study, network: Network, windows: Windows, chosen: np.ndarray) -> np.ndarray:
    """The probabilities of the chosen utterances. Those of one without a signal are NaN."""
    return vote(softmax(network(windows.of(chosen)).numpy()), windows.counts[chosen], study.voting)
