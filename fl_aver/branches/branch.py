"""What a branch provides: a front end, a network and a sharing rule."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Literal

from fl_aver.features.front_end import FrontEnd
from fl_aver.settings import Count, NonNegative, Plugin, Positive, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class Branch(Plugin, ABC):
    lr: Positive = 1e-3
    batch_size: Count = 32
    optimizer: Literal["adam", "nadam", "sgd"] = "adam"
    weight_decay: NonNegative = 0.0

    @abstractmethod
    def front_end(self) -> FrontEnd: ...

    @abstractmethod
    def network(self, classes: int, pretrained: bool = True) -> "Network":
        """A new network, drawn from PyTorch's seeded generator. `pretrained=False` is for loading a saved model."""

    @property
    def federates(self) -> bool:
        """Whether any tensor leaves the client. If none does, each client trains this branch alone in every arm."""
        return True

    @property
    def descends(self) -> bool:
        """Whether rounds of gradient descent follow the network's statistics stages."""
        return True
