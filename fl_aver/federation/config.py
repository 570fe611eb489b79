"""The `federation` settings of a study."""

from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from fl_aver.settings import Count, Positive, settings

Fraction = Annotated[float, Field(gt=0, le=1)]
Upload = Literal["float32", "float16", "int8"]


@settings
class Federation:
    clients: Count = 3
    rounds: Count = 8
    local_epochs: Count = 1
    fraction: Fraction = 1.0
    # The share of a round's clients whose answers it needs.
    quorum: Fraction = 0.6
    # Whether a masked sum of statistics needs every client, whatever the quorum. A coordinator sets it.
    complete_statistics: Annotated[bool, Field(exclude_if=not_)] = False
    # Seconds to wait for an answer, and then for a quorum to come back.
    timeout: Positive = 3600.0
    patience: Positive = 300.0
    upload: Upload = "float32"
    # The simulated chance that a chosen client misses a round.
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0
    # Flower client mods, outermost first. Written out only when set, since a ledger finds its accounts by these fields.
    mods: Annotated[tuple[str, ...], Field(exclude_if=not_)] = ()

    def __post_init__(self) -> None:
        if self.mods:
            from fl_aver.federation.flower.lookup import find_mod

            for name in self.mods:
                find_mod(name)
