"""Strategies that feed the clients' mean change to an optimiser on the server."""

from typing import Annotated, ClassVar

from pydantic import Field

from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.settings import Positive, settings
from fl_aver.tensors import Tensors, under_prefix, with_prefix

Decay = Annotated[float, Field(ge=0, lt=1)]


@settings
class FedAvgM(Strategy):
    lr: Positive = 1.0
    momentum: Decay = 0.5

    def advance(self, round: int, change: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        from fl_aver.federation.strategies import flower

        optimizer = flower.stock.FedAvgM(server_learning_rate=self.lr, server_momentum=self.momentum)
        optimizer.current_arrays = flower.to_record(flower.origin(change))
        optimizer.momentum_vector = [memory[name] for name in change] if memory else None
        step = flower.aggregate(optimizer, [flower.Update(change, 1)], round)
        return step, dict(zip(change, optimizer.momentum_vector or (), strict=False))


@settings
class FedAdam(Strategy):
    flower_class: ClassVar[str] = "FedAdam"

    lr: Positive = 0.003
    beta_1: Decay = 0.9
    beta_2: Decay = 0.99
    tau: Positive = 1e-3

    def advance(self, round: int, change: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        from fl_aver.federation.strategies import flower

        kind = getattr(flower.stock, self.flower_class)
        optimizer = kind(eta=self.lr, beta_1=self.beta_1, beta_2=self.beta_2, tau=self.tau)
        optimizer.current_arrays = flower.origin(change)
        optimizer.m_t, optimizer.v_t = under_prefix("m", memory), under_prefix("v", memory)
        step = flower.aggregate(optimizer, [flower.Update(change, 1)], round)
        return step, with_prefix("m", optimizer.m_t) | with_prefix("v", optimizer.v_t)


@settings
class FedYogi(FedAdam):
    flower_class: ClassVar[str] = "FedYogi"
