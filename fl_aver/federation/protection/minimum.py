"""The least protection with which a site takes part."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from fl_aver.federation.job import Job
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection.accounting import affordable_cost, epsilon_of, require_accountant
from fl_aver.federation.protection.differential import UNITS, Delta, DifferentialPrivacy, Epsilon, Unit
from fl_aver.federation.protection.ledger import SLACK, Ledger
from fl_aver.settings import settings

OPT_IN = "the line `privacy: {secure_aggregation: false}` in its site.yaml"


@settings
class Minimum:
    secure_aggregation: bool = True
    # For all that the site ever releases, over every study, seed and fold.
    largest_epsilon: Epsilon | None = None
    delta: Delta = 1e-5
    unit: Unit = "utterance"
    # Whether the site may add just its share of the noise, and so rely on the other sites and on the protocol.
    shared_noise: bool = True

    def __post_init__(self) -> None:
        if self.largest_epsilon:
            require_accountant()

    @property
    def allowance(self) -> float:
        return affordable_cost(self.largest_epsilon, self.delta) if self.largest_epsilon else float("inf")

    def check(self, job: Job) -> None:
        """Also for a job that a site trains alone: an unprotected study asks for counts, emotions and timings."""
        privacy = job.privacy
        if self.secure_aggregation and not privacy.masks:
            raise Withheld(
                "The site demands secure aggregation. Use privacy=secagg, or privacy=dp with it left on. "
                f"Or the site opts in to an unmasked study, with {OPT_IN}."
            )
        if not self.largest_epsilon:
            return
        if not isinstance(privacy, DifferentialPrivacy):
            raise Withheld(f"The site demands privacy=dp, with privacy.epsilon={self.largest_epsilon:g} or less.")
        if UNITS.index(privacy.unit) < UNITS.index(self.unit):
            raise Withheld(f"The site demands privacy.unit={self.unit}.")
        if privacy.shares_noise and not self.shared_noise:
            raise Withheld("The site demands to add all the noise itself. Set privacy.shared_noise=false.")


@dataclass(frozen=True)
class Safeguards:
    """What a real site brings to every message: its minimum, and the folder of its ledger."""

    minimum: Minimum
    folder: Path

    def admit(self, jobs: Iterable[Job]) -> None:
        """Refuses a study before it starts, if the site would have to refuse it halfway."""
        minimum, needed, spent = self.minimum, 0.0, 0.0
        for job in jobs:
            minimum.check(job)
            if job.joint and isinstance(job.privacy, DifferentialPrivacy):
                own, spent = Ledger(self.folder, job).spent()
                needed += job.privacy.cost * job.budget_share - own
        if spent + needed > minimum.allowance * SLACK:
            raise Withheld(
                f"With all its seeds and folds this study would take the site to epsilon "
                f"{epsilon_of(spent + needed, minimum.delta):.3g}. It allows {minimum.largest_epsilon:g} in all, and "
                f"has spent {epsilon_of(spent, minimum.delta):.3g} (delta {minimum.delta:g}). Lower privacy.epsilon."
            )
