"""What a server asks of its clients, and on what terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import Field

from fl_aver.federation.privacy import Privacy
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.settings import Count, Positive, pluggable, settings
from fl_aver.training.plan import Training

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
    # Seconds to wait for an answer, and then for a quorum to come back.
    timeout: Positive = 3600.0
    patience: Positive = 300.0
    upload: Upload = "float32"
    # The simulated chance that a chosen client misses a round.
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.0


@settings
class Job:
    training: Training
    # Whether the clients train together. If not, each trains alone and sends nothing.
    joint: bool
    federation: Federation
    strategy: Annotated[Strategy, pluggable(Strategy)]
    privacy: Annotated[Privacy, pluggable(Privacy)]
    # The names of those of the training's sources that are trained together.
    joint_sources: tuple[str, ...] = ()
    # Its part of the privacy budget, which the joint jobs of one seed and fold share.
    budget_share: Fraction = 1.0

    def keyed(self, keys: Mapping[Training, str]) -> Training:
        """Its training, with the joint keys that it and its sources have so far. `keys` is by planned training."""
        sources = tuple(
            replace(source, joint_key=keys[source]) if source.name in self.joint_sources else source
            for source in self.training.sources
        )
        return replace(self.training, sources=sources, joint_key=keys.get(self.training) if self.joint else None)
