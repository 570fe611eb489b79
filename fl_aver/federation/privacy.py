"""`privacy=none`, and what the settings of every protection say. `protection/` holds the steps that they turn on."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Protocol

from fl_aver.branches.branch import Branch
from fl_aver.corpus.partitions import Partition
from fl_aver.errors import UserError
from fl_aver.federation.config import Federation
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.settings import Plugin, settings
from fl_aver.training.decision import Fusion
from fl_aver.training.plan import Personalisation, Stopping, Training


class Withheld(UserError):
    """A client's refusal to answer. Its text holds nothing of the client's data, so the server may be told."""


class Setup(Protocol):
    """The settings of a study that bear on a guarantee."""

    @property
    def partition(self) -> Partition: ...
    @property
    def federation(self) -> Federation: ...
    @property
    def strategy(self) -> Strategy: ...
    @property
    def stopping(self) -> Stopping: ...
    @property
    def personalisation(self) -> Personalisation: ...
    @property
    def fusion(self) -> Fusion: ...
    @property
    def branches(self) -> Mapping[Any, Branch]: ...


class Planned(Protocol):
    """A job, as far as its protection reads it."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def training(self) -> Training: ...
    @property
    def joint(self) -> bool: ...


@settings
class Privacy(Plugin):
    """Recordings stay with their clients, and the server sees each client's updates as they are."""

    # If so, clients send nothing that comes from their data but terms of sums, in answer to `train.contribute`.
    protects: ClassVar[bool] = False
    # Whether clients also keep to themselves which data they hold at all.
    conceals: ClassVar[bool] = False
    # The overrides to suggest when there are too few clients for masks.
    without_masks: ClassVar[str] = ""

    @property
    def masks(self) -> bool:
        """Whether those terms leave a client through secure aggregation alone."""
        return False

    def check(self, study: Setup) -> None:
        """Refuses settings that would void the guarantee."""

    def arranged[P: Planned](self, jobs: list[P]) -> list[P]:
        """The jobs of one seed, fold and arm, as they run under this protection."""
        return jobs

    def fewest(self, clients: int, quorum: float) -> int:
        """The fewest terms of a masked sum. A majority, so that one question cannot be put to two separate groups."""
        return max(math.ceil(quorum * clients - 1e-9), clients // 2 + 1)

    def statement(self, jobs: Iterable[Planned] = ()) -> dict[str, Any] | None:
        """The guarantee of a study with these jobs, for the run folder and the report."""
        return None
