"""What a server asks of its clients, and on what terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated

from fl_aver.federation.config import Federation, Fraction
from fl_aver.federation.privacy import Privacy
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.settings import pluggable, settings
from fl_aver.training.plan import Training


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
