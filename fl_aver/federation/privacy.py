"""`privacy=none`, and the points at which a protection takes hold."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from fl_aver.errors import UserError
from fl_aver.settings import Plugin, settings

if TYPE_CHECKING:
    from fl_aver.branches.branch import Branch
    from fl_aver.corpus.partitions import Partition
    from fl_aver.federation.job import Federation, Job
    from fl_aver.federation.link import Link
    from fl_aver.federation.request import Request
    from fl_aver.federation.strategies.strategy import Strategy
    from fl_aver.tensors import Tensors
    from fl_aver.training.decision import Fusion
    from fl_aver.training.loop import Learner
    from fl_aver.training.plan import Personalisation, Stopping
    from fl_aver.training.rounds import Cohort


class Withheld(UserError):
    """A client's refusal to answer. Its text holds nothing of the client's data, so the server may be told."""


class Setup(Protocol):
    """The settings of a study that bear on a guarantee."""

    @property
    def partition(self) -> "Partition": ...
    @property
    def federation(self) -> "Federation": ...
    @property
    def strategy(self) -> "Strategy": ...
    @property
    def stopping(self) -> "Stopping": ...
    @property
    def personalisation(self) -> "Personalisation": ...
    @property
    def fusion(self) -> "Fusion": ...
    @property
    def branches(self) -> "dict[Any, Branch]": ...


@settings
class Privacy(Plugin):
    """Recordings stay with their clients, and the server sees each client's updates as they are."""

    # If so, clients send nothing that comes from their data but `contribution`.
    protects: ClassVar[bool] = False
    # Whether clients also keep to themselves which data they hold at all.
    conceals: ClassVar[bool] = False

    @property
    def masks(self) -> bool:
        """Whether contributions leave a client through secure aggregation alone."""
        return False

    def check(self, study: Setup) -> None:
        """Refuses settings that would void the guarantee."""

    def arranged(self, jobs: list["Job"]) -> list["Job"]:
        """The jobs of one seed, fold and arm, as they run under this protection."""
        return jobs

    def cohort(self, link: "Link", learner: "Learner") -> "Cohort":
        """The server's side of a federated training."""
        from fl_aver.federation.round import FederatedCohort

        return FederatedCohort(link, learner)

    def contribution(self, request: "Request", summands: int) -> "Tensors":
        """A client's term of a sum that the server gets only if it has at least `summands` terms."""
        raise Withheld("This study has no protected sums.")

    def statement(self, jobs: Iterable["Job"] = ()) -> dict[str, Any] | None:
        """The guarantee of a study with these jobs, for the run folder and the report."""
        return None
