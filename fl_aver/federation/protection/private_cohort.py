"""The server's side of a training under differential privacy. It sees noisy sums, and steps the model itself."""

import numpy as np

from fl_aver.federation.link import Link
from fl_aver.federation.protection import moments
from fl_aver.federation.protection.differential import DifferentialPrivacy
from fl_aver.federation.protection.fixed_point import Layout
from fl_aver.federation.protection.gradients import COUNT, COUNTED, trainable
from fl_aver.federation.protection.releases import ASKED, GRADIENT, budget_shares, standardised_features
from fl_aver.federation.protection.summing import SummingCohort
from fl_aver.federation.strategies.server_optimizers import FedAdam, FedAvgM
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.tensors import Tensors, with_prefix
from fl_aver.training.loop import Learner
from fl_aver.training.plan import Step
from fl_aver.training.rounds import Validation
from fl_aver.training.store import Record

_MOMENTUM = 0.7
# How far, in scores, all of a linear head's steps together would move an utterance that every unit pulled on fully.
_REACH = 1000.0


class PrivateCohort(SummingCohort):
    def __init__(self, link: Link, learner: Learner, privacy: DifferentialPrivacy) -> None:
        super().__init__(link, learner)
        self.privacy, self.learner = privacy, learner
        self.shares = budget_shares(self.job.training, learner.network)
        if privacy.masks:
            self.check_size(privacy.without_masks)

    def threshold(self, clients: int) -> int:
        return max(super().threshold(clients), clients - self.privacy.dropouts)

    def measure(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        records: dict[str, Record] = {}

        def ask(kind: str, asked: Tensors, layout: Layout) -> tuple[Tensors, float]:
            totals, noise, parts = self._noisy_total(kind, step, weights | with_prefix(ASKED, asked), layout)
            for part in parts:
                record = records.setdefault(part.client, Record(part.client, step.round, 0.0))
                record.seconds += part.seconds
                record.bytes_sent += part.bytes_sent
            return totals, noise

        estimates = moments.estimate(ask, len(weights["standardiser.mean"]), self.learner.classes)
        return estimates, self._with_left_out(step, list(records.values()))

    def train(self, step: Step, weights: Tensors, memory: Tensors) -> tuple[Tensors, Tensors, list[Record]]:
        if not self.can_sum(step, self.sampled(step)):
            return weights, memory, []
        names = trainable(self.learner.network)
        layout = {name: weights[name].shape for name in names} | {COUNT: (1,)}
        totals, noise, records = self._noisy_total(GRADIENT, step, weights, layout)
        units = max(totals[COUNT].item(), noise) / COUNTED
        downhill = {name: np.asarray(totals[name] / -units, weights[name].dtype) for name in names}
        change, memory = self._optimizer().advance(step.round, downhill, memory)
        stepped = {name: np.asarray(weights[name] + change[name]) for name in names}
        return weights | stepped, memory, self._with_left_out(step, records)

    def validate(self, step: Step, weights: Tensors) -> dict[str, Validation]:
        return {}

    def _noisy_total(
        self, kind: str, step: Step, tensors: Tensors, layout: Layout
    ) -> tuple[Tensors, float, list[Record]]:
        """The sum, the deviation of its noise, and who took part."""
        totals, records = self.total(kind, step, tensors, dict(sorted(layout.items())))
        sharers = self.threshold(len(self.sampled(step))) if self.privacy.shares_noise else 1
        cost = self.privacy.cost * self.job.budget_share * self.shares[kind]
        return totals, (len(records) / sharers / cost) ** 0.5, records

    def _optimizer(self) -> Strategy:
        training = self.job.training
        if features := standardised_features(self.learner.network):
            reach = _REACH * self.privacy.head_lr / features**0.5
            return FedAvgM(lr=reach * (1 - _MOMENTUM) / training.rounds, momentum=_MOMENTUM)
        return FedAdam(lr=training.branch.lr, tau=1e-12)
