"""`privacy=dp`: all that leaves a client is a noisy sum, to which each protected unit adds a bounded term."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, get_args

from pydantic import Field

from fl_aver.branches.generator import generator_of
from fl_aver.branches.linear import LinearBranch
from fl_aver.errors import UserError
from fl_aver.federation.privacy import Planned, Privacy, Setup
from fl_aver.federation.protection.accounting import affordable_cost, epsilon_of, require_accountant
from fl_aver.federation.protection.secure import FEWEST_CLIENTS, HONEST_SERVER, check_masking, check_summing
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.settings import Count, Positive, Whole, settings
from fl_aver.training.plan import Personalisation

Epsilon = Annotated[float, Field(ge=0.01, le=1000)]
Delta = Annotated[float, Field(ge=1e-12, le=0.01)]
# Each holds whole units of the kind before it.
Unit = Literal["utterance", "speaker", "client"]
UNITS: tuple[Unit, ...] = get_args(Unit)


@settings
class DifferentialPrivacy(Privacy):
    protects: ClassVar[bool] = True
    conceals: ClassVar[bool] = True
    without_masks: ClassVar[str] = "privacy.secure_aggregation=false"

    epsilon: Epsilon = 8.0
    delta: Delta = 1e-5
    unit: Unit = "utterance"
    secure_aggregation: bool = True
    shared_noise: bool = True
    # The clients that a masked sum can do without. Shared noise is sized so that it is whole without them.
    dropouts: Whole = 1
    # The greatest length of a unit's gradient. For a head on standardised features, as a share of their length.
    clip: Annotated[float, Field(ge=1e-4)] = 0.3
    # A closed-form head needs statistics that the noise would drown, so it takes this many steps instead.
    head_rounds: Count = 12
    head_lr: Positive = 1.0

    @property
    def masks(self) -> bool:
        return self.secure_aggregation

    @property
    def shares_noise(self) -> bool:
        return self.secure_aggregation and self.shared_noise

    @property
    def cost(self) -> float:
        return affordable_cost(self.epsilon, self.delta)

    def check(self, study: Setup) -> None:
        require_accountant()
        check_summing(study, "dp")
        if self.masks and study.federation.clients < FEWEST_CLIENTS:
            check_masking(study.federation.clients, self.without_masks)
        generated = [name for name, branch in study.branches.items() if branch.federates and generator_of(branch)]
        refusals = {
            "a round is one noisy step on the server. Use strategy=fedavg": type(study.strategy) is not Strategy,
            "a round is one noisy step on the server. Use federation.local_epochs=1 and more rounds": (
                study.federation.local_epochs > 1
            ),
            "clients train no model that a mod could wrap. Leave federation.mods out": bool(study.federation.mods),
            "validation scores stay with the clients. Use stopping.rule=epochs and no stopping.plateau_patience": (
                study.stopping.needs_validation
            ),
            "personal weights would be trained without noise. Leave personalisation.* out": (
                study.personalisation != Personalisation()
            ),
            "a fusion network's inputs and statistics have no bound. Use fusion=late": (
                bool(study.fusion.branches(study.branches))
            ),
            "a speaker's utterances must lie with one client for privacy.unit=speaker. Use partition=speakers": (
                self.unit == "speaker" and study.partition.mixes_speakers
            ),
            "each generated window would depend on all of a client's utterances. Turn the generator off": (
                bool(generated)
            ),
        }
        for reason, applies in refusals.items():
            if applies:
                raise UserError(f"Under privacy=dp {reason}.")

    def arranged[P: Planned](self, jobs: list[P]) -> list[P]:
        share = 1 / max(sum(job.joint for job in jobs), 1)
        return [replace(self._descending(job), budget_share=share) if job.joint else job for job in jobs]

    def _descending[P: Planned](self, job: P) -> P:
        branch = job.training.branch
        if not isinstance(branch, LinearBranch) or branch.solver == "descent":
            return job
        rounds = job.training.rounds if branch.descends else self.head_rounds
        training = replace(job.training, branch=replace(branch, solver="descent"), rounds=rounds)
        return replace(job, training=training)

    def fewest(self, clients: int, quorum: float) -> int:
        return max(super().fewest(clients, quorum), clients - self.dropouts)

    def statement(self, jobs: Iterable[Planned] = ()) -> dict[str, Any]:
        jobs = list(jobs)
        joint = [job.training for job in jobs if job.joint]
        if not joint:
            return {"mechanism": "none: nothing is trained together, so no model has noise", "epsilon": None}
        covered = list(dict.fromkeys(training.name for training in joint))
        apart = dict.fromkeys(job.training.name for job in jobs if job.training.name not in covered)
        outside = [f"the {name} weights in model/, which each client trains alone without noise" for name in apart]
        models = len({(training.seed, training.fold) for training in joint})
        return {
            "mechanism": "differential privacy",
            "epsilon": self.epsilon,
            "delta": self.delta,
            "unit": self.unit,
            "trust": f"clients share out the noise, and {HONEST_SERVER}"
            if self.shares_noise
            else "nobody, as each client adds all the noise",
            "covers": f"the federated {' and '.join(covered)} weights of one seed and fold",
            "epsilon_of_all_seeds_and_folds": epsilon_of(models * self.cost, self.delta) if models > 1 else None,
            "not_covered": ", and ".join([*outside, "other arms, scores and predictions"]),
        }
