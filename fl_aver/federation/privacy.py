"""`privacy=none`, and the points at which a protection takes hold."""

from typing import TYPE_CHECKING, Any

from fl_aver.settings import Plugin, settings

if TYPE_CHECKING:
    from fl_aver.federation.link import Link
    from fl_aver.training.loop import Learner
    from fl_aver.training.rounds import Cohort


@settings
class Privacy(Plugin):
    """Recordings stay with their clients, and the server sees each client's updates as they are."""

    def cohort(self, link: "Link", learner: "Learner") -> "Cohort":
        """The server's side of a federated training."""
        from fl_aver.federation.cohort import FederatedCohort

        return FederatedCohort(link, learner)

    def statement(self) -> dict[str, Any] | None:
        """The guarantee, for the run folder and the report."""
        return None
