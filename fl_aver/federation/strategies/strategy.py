"""FedAvg, FedProx, and what every strategy provides."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from fl_aver.settings import NonNegative, Plugin, settings
from fl_aver.tensors import Tensors

if TYPE_CHECKING:
    from fl_aver.federation.updates import Update


@settings
class Strategy(Plugin):
    """FedAvg. Strategies work on changes, not weights, and see only checked, real-valued ones, in client order."""

    # Whether `combine` needs more than the weighted sum, which is all that secure aggregation gives.
    inspects_updates: ClassVar[bool] = False

    @property
    def proximal(self) -> float:
        """The weight of the clients' pull towards the global model."""
        return 0.0

    def combine(self, updates: Iterable["Update"]) -> Tensors:
        from fl_aver.federation.strategies.flower import weighted_mean

        return weighted_mean(updates)

    def advance(self, round: int, change: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        """The server optimiser: the step to take and its new memory. Buffers, such as variances, never come here."""
        return change, memory


@settings
class FedProx(Strategy):
    mu: NonNegative = 0.01

    @property
    def proximal(self) -> float:
        return self.mu
