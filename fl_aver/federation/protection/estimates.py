"""The server's side of differential privacy: from noisy sums to a normaliser, and to a step of the model."""

from collections.abc import Callable

import numpy as np

from fl_aver.federation.job import Job
from fl_aver.federation.protection import moments
from fl_aver.federation.protection.differential import DifferentialPrivacy
from fl_aver.federation.protection.fixed_point import Layout
from fl_aver.federation.protection.gradients import COUNT, COUNTED, trainable
from fl_aver.federation.protection.releases import ASKED, GRADIENT, budget_shares, standardised_features
from fl_aver.federation.strategies.server_optimizers import FedAdam, FedAvgM
from fl_aver.federation.strategies.sides import ServerRound
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.tensors import Tensors, with_prefix
from fl_aver.training.loop import Learner

# Takes a kind of release, the tensors to send and those to expect. Gives the sum, its terms and the fewest it may have.
Total = Callable[[str, Tensors, Tensors], tuple[Tensors, int, int]]

_MOMENTUM = 0.7
# How far, in scores, all of a linear head's steps together would move an utterance that every unit pulled on fully.
_REACH = 1000.0


class Estimator:
    def __init__(self, job: Job, learner: Learner, privacy: DifferentialPrivacy) -> None:
        self.job, self.learner, self.privacy = job, learner, privacy
        self.shares = budget_shares(job.training, learner.network)

    def statistics(self, total: Total, weights: Tensors) -> Tensors:
        def ask(kind: str, asked: Tensors, layout: Layout) -> tuple[Tensors, float]:
            return self._with_noise(total, kind, weights | with_prefix(ASKED, asked), layout)

        return moments.estimate(ask, len(weights["standardiser.mean"]), self.learner.classes)

    def change(self, total: Total, weights: Tensors, server: ServerRound) -> Tensors:
        names = trainable(self.learner.network)
        layout = {name: weights[name].shape for name in names} | {COUNT: (1,)}
        totals, noise = self._with_noise(total, GRADIENT, weights, layout)
        units = max(totals[COUNT].item(), noise) / COUNTED
        downhill = {name: np.asarray(totals[name] / -units, weights[name].dtype) for name in names}
        change, server.memory = self._optimizer().advance(server.number, downhill, server.memory)
        return change

    def _with_noise(self, total: Total, kind: str, tensors: Tensors, layout: Layout) -> tuple[Tensors, float]:
        """A sum, and the deviation of its noise."""
        totals, terms, fewest = total(kind, tensors, {name: np.zeros(layout[name], np.float32) for name in layout})
        sharers = fewest if self.privacy.shares_noise else 1
        cost = self.privacy.cost * self.job.budget_share * self.shares[kind]
        return {name: array.astype(np.float64) for name, array in totals.items()}, (terms / sharers / cost) ** 0.5

    def _optimizer(self) -> Strategy:
        training = self.job.training
        if features := standardised_features(self.learner.network):
            reach = _REACH * self.privacy.head_lr / features**0.5
            return FedAvgM(lr=reach * (1 - _MOMENTUM) / training.rounds, momentum=_MOMENTUM)
        return FedAdam(lr=training.branch.lr, tau=1e-12)
