"""Strategies that feed the clients' mean change to an optimiser on the server."""

from typing import Annotated, ClassVar

from pydantic import Field

from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.settings import Positive, settings
from fl_aver.tensors import Tensors

Decay = Annotated[float, Field(ge=0, lt=1)]


@settings
class FedAvgM(Strategy):
    lr: Positive = 1.0
    momentum: Decay = 0.5

    def advance(self, round: int, change: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        from fl_aver.federation.flower.stock import momentum_step

        return momentum_step(change, memory, server_learning_rate=self.lr, server_momentum=self.momentum)


@settings
class FedAdam(Strategy):
    flower_class: ClassVar[str] = "FedAdam"

    lr: Positive = 0.003
    beta_1: Decay = 0.9
    beta_2: Decay = 0.99
    tau: Positive = 1e-3

    def advance(self, round: int, change: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        from fl_aver.federation.flower.stock import adaptive_step

        rates = {"eta": self.lr, "beta_1": self.beta_1, "beta_2": self.beta_2, "tau": self.tau}
        return adaptive_step(self.flower_class, round, change, memory, **rates)


@settings
class FedYogi(FedAdam):
    flower_class: ClassVar[str] = "FedYogi"
