"""`strategy=flower`: any strategy of Flower's Message API, behind our sampling, checks and checkpoints."""

from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Any, ClassVar, Literal

from fl_aver.code_version import modules_of
from fl_aver.federation.strategies.sides import ClientRound, ServerRound
from fl_aver.federation.strategies.strategy import FedProx, Strategy
from fl_aver.federation.updates import Update
from fl_aver.settings import settings
from fl_aver.tensors import Tensors

# A site accepts these without a rule of its own.
Stock = Literal[
    "Bulyan",
    "DifferentialPrivacyClientSideAdaptiveClipping",
    "DifferentialPrivacyClientSideFixedClipping",
    "DifferentialPrivacyServerSideAdaptiveClipping",
    "DifferentialPrivacyServerSideFixedClipping",
    "FedAdagrad",
    "FedAdam",
    "FedAvg",
    "FedAvgM",
    "FedMedian",
    "FedProx",
    "FedTrimmedAvg",
    "FedYogi",
    "Krum",
    "MultiKrum",
    "QFedAvg",
]


@settings
class FlowerStrategy(Strategy):
    """Flower's class gets the parameters. Buffers take their weighted mean, since it could make a variance negative."""

    inspects_updates: ClassVar[bool] = True

    name: Stock | str = "FedAvg"
    # The arguments of its constructor.
    options: dict[str, Any] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        from fl_aver.federation.flower.guest import check

        check(self.name, self.options)

    def configure(self, server: ServerRound) -> Mapping[str, Mapping[str, Any]]:
        from fl_aver.federation.flower.guest import configure

        return configure(self.name, self.options, server)

    def train(self, client: ClientRound) -> Update:
        # Flower's FedProx leaves its term to the client.
        return FedProx(mu=client.config.get("proximal-mu", 0.0)).train(client)

    def aggregate(self, server: ServerRound, updates: Iterable[Update]) -> Tensors:
        from fl_aver.federation.flower.guest import aggregate

        held = list(updates)
        return self.combine(held) | aggregate(server, held)

    @property
    def modules(self) -> list[str]:
        return modules_of([self.name, str(self.options.get("strategy", ""))])
