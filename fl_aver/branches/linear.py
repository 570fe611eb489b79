"""What the branches that put a linear head on frozen features have in common."""

from operator import not_
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field

from fl_aver.branches.branch import Branch, Optimizer
from fl_aver.settings import Positive, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network

Group = Annotated[int, Field(ge=1, le=4096)]
Shrinkage = Annotated[float, Field(ge=1e-3)]


@settings
class LinearBranch(Branch):
    lr: Positive = 0.01
    optimizer: Optimizer = "sgd"
    solver: Literal["closed_form", "descent"] = "closed_form"
    # These shape the closed form alone.
    group: Group = 1024
    shrinkage: Shrinkage = 0.3
    temperature: Positive = 4.0
    # The shipped configs set it. A model whose model.json lacks it finds nothing unfamiliar.
    familiar: Annotated[Annotated[float, Field(ge=1)] | None, Field(exclude_if=not_)] = None

    @property
    def descends(self) -> bool:
        return self.solver == "descent"

    def linear_head(self, features: int, classes: int) -> Network:
        from fl_aver.models.discriminant import Discriminant, DiscriminantHead
        from fl_aver.models.linear_head import LinearHead

        if self.descends:
            return LinearHead(features, classes)
        return DiscriminantHead(
            features, classes, Discriminant(self.group, self.shrinkage, self.temperature, self.familiar)
        )
