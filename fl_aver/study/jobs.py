"""The trainings that a study needs. They follow from its settings and class names alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

from fl_aver.corpus.holdings import REFIT
from fl_aver.federation.job import Job
from fl_aver.study.config import ARMS, Arm, Study
from fl_aver.training.calibration import calibration_of
from fl_aver.training.plan import Training


class Place(NamedTuple):
    """The trainings of one place are fused into one decision."""

    seed: int
    fold: int
    arm: Arm
    # In the arm `others`: the client that is left out, and the only one that is scored.
    without: str = ""

    @property
    def columns(self) -> tuple[int, int, Arm]:
        """As the run's tables give it."""
        return self.seed, self.fold, self.arm


Plan = dict[Place, list[Job]]

# The arms whose model is handed over, in order of preference. No score chooses it.
DELIVERED: tuple[Arm, ...] = ("federated", "centralized", "local", "others")


def plan_jobs(study: Study, classes: Sequence[str], folds: int, sites: bool = False) -> Plan:
    """The arms in which every client takes part. `sites` says that each client has its own people and labels."""
    arms = [arm for arm in ARMS if arm in study.arms and arm != "others"]
    places = [Place(seed, fold, arm) for seed in study.seeds for fold in range(folds) for arm in arms]
    return {place: jobs_at(study, tuple(classes), place, sites) for place in places}


def plan_refit(study: Study, classes: Sequence[str], sites: bool = False) -> Plan:
    """The training of the delivered model on all recordings, if the study asks for it."""
    arm = min(study.arms, key=DELIVERED.index)
    place = Place(study.seeds[0], REFIT, "federated" if arm == "others" else arm)
    return {place: jobs_at(study, tuple(classes), place, sites)} if study.refit else {}


def plan_calibrations(study: Study, plan: Plan) -> dict[Place, Job]:
    """For slices of one corpus, which sum their statistics. A site, and a client that trains alone, need no job."""
    jobs = {}
    for place, sources in plan.items():
        joint = [job for job in sources if job.joint and not job.training.sites]
        if joint and (training := calibration_of([job.training for job in sources], study.fusion, study.voting)):
            jobs[place] = replace(joint[0], training=training, joint_sources=tuple(j.training.name for j in joint))
    return jobs


def jobs_at(
    study: Study, classes: tuple[str, ...], place: Place, sites: bool, alone: Collection[str] = ()
) -> list[Job]:
    """Each client trains the branches in `alone` by itself, and so any fusion network that reads them."""
    jobs: list[Job] = []
    for name, branch in (*study.branches.items(), *study.fusion.branches(study.branches).items()):
        sources = [] if name in study.branches else jobs[: len(study.branches)]
        training = Training(
            name=name,
            branch=branch,
            classes=classes,
            seed=place.seed,
            fold=place.fold,
            # Settings that cannot matter are left out of the key, so that a sweep over them trains nothing twice.
            rounds=study.federation.rounds if branch.descends else 1,
            local_epochs=study.federation.local_epochs if branch.descends else 1,
            threads=study.threads,
            stopping=study.stopping,
            sources=tuple(source.training for source in sources),
            sites=sites,
            without=place.without,
            init=None if sources else study.init_digest,
        )
        federates = branch.federates and not (name in alone or (sources and alone))
        if joint := place.arm in ("federated", "others") and federates:
            training = replace(training, personalisation=study.personalisation)
        jobs.append(
            Job(
                training=training,
                joint=joint,
                joint_sources=tuple(source.training.name for source in sources if source.joint),
                federation=study.federation,
                strategy=study.strategy,
                privacy=study.privacy,
            )
        )
    return study.privacy.arranged(jobs)
