"""Strategies that withstand faulty clients. They hold all of a round's updates at once, and weigh clients equally."""

from collections.abc import Iterable
from typing import ClassVar

from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.federation.updates import Update
from fl_aver.settings import Count, settings
from fl_aver.tensors import Tensors


@settings
class Median(Strategy):
    inspects_updates: ClassVar[bool] = True

    def combine(self, updates: Iterable[Update]) -> Tensors:
        from fl_aver.federation.flower.stock import aggregate, stock

        return aggregate(stock.FedMedian(), list(updates))


@settings
class TrimmedMean(Strategy):
    """Drops the `faulty` largest and smallest values of each weight, or as many as leave one."""

    inspects_updates: ClassVar[bool] = True

    faulty: Count = 1

    def combine(self, updates: Iterable[Update]) -> Tensors:
        from fl_aver.federation.flower.stock import aggregate, stock

        held = list(updates)
        trimmed = min(self.faulty, (len(held) - 1) // 2)
        # Flower takes a share and rounds the count down.
        return aggregate(stock.FedTrimmedAvg(beta=(trimmed + 0.25) / len(held)), held)


@settings
class Krum(Strategy):
    """Averages the `keep` updates that lie nearest to their neighbours: by default, all but the `faulty`."""

    inspects_updates: ClassVar[bool] = True

    faulty: Count = 1
    keep: Count | None = None

    def combine(self, updates: Iterable[Update]) -> Tensors:
        from fl_aver.federation.flower.stock import aggregate, stock

        held = [update._replace(examples=1) for update in updates]
        keep = self.keep or max(len(held) - self.faulty, 1)
        return aggregate(stock.MultiKrum(num_malicious_nodes=self.faulty, num_nodes_to_select=keep), held)
