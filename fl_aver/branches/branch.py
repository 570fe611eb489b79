"""What a branch provides: a front end, a network and a sharing rule."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from fl_aver.features.front_end import FrontEnd, Precision
from fl_aver.settings import Count, NonNegative, Plugin, Positive, Whole, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network

# `adam` and `sgd` add the weight decay to the gradient. `adamw` and `nadam` take it off the weights.
Optimizer = Literal["adam", "adamw", "nadam", "sgd"]


@settings
class Branch(Plugin, ABC):
    lr: Positive = 1e-3
    batch_size: Count = 32
    optimizer: Optimizer = "adam"
    weight_decay: NonNegative = 0.0
    # Written out only when set, since a privacy ledger finds its accounts by these fields.
    precision: Annotated[Precision, Field(exclude_if=lambda precision: precision == "auto")] = "auto"

    @abstractmethod
    def front_end(self) -> FrontEnd: ...

    @abstractmethod
    def network(self, classes: int, pretrained: bool = True) -> Network:
        """A new network, drawn from PyTorch's seeded generator. `pretrained=False` is for loading a saved model."""

    @property
    def federates(self) -> bool:
        """Whether any tensor leaves the client. If none does, each client trains this branch alone in every arm."""
        return True

    @property
    def descends(self) -> bool:
        """Whether rounds of gradient descent follow the network's statistics stages."""
        return True

    @property
    def notices(self) -> tuple[str, ...]:
        """What a study tells its user before training, such as that a setting has no effect."""
        return ()

    def lr_share(self, round_: int, rounds: int) -> float:
        """The schedule: the share of `lr` in a round, counted from 1."""
        return 1.0

    def as_saved(self) -> Self:
        """This branch as model.json holds it, with all that building it needs on another machine."""
        return self

    def unshared(self) -> Self:
        """This branch as it trains alone: settings that matter only to sharing take one value, so it trains once."""
        return self


@settings
class VideoBranch(Branch):
    """`frozen`: each client keeps its own head. `federated`: the head and the last blocks are trained and shared."""

    mode: Literal["frozen", "federated"] = "frozen"
    trainable_blocks: Whole = 0

    @property
    def federates(self) -> bool:
        return self.mode == "federated"

    @property
    def tuned_blocks(self) -> int:
        return self.trainable_blocks if self.federates else 0

    @property
    def notices(self) -> tuple[str, ...]:
        # Not an error, since a sweep over both modes gives each the same number of blocks.
        if self.trainable_blocks == self.tuned_blocks:
            return ()
        return ("video.trainable_blocks has no effect with video.mode=frozen. Add video.mode=federated to train them.",)

    def unshared(self) -> Self:
        return self if self.tuned_blocks else replace(self, mode="frozen", trainable_blocks=0)
