"""The trainings that a study needs. They follow from its settings and class names alone."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fl_aver.federation.job import Job
from fl_aver.study.config import ARMS, Arm, Study
from fl_aver.training.plan import Training


class Place(NamedTuple):
    """The trainings of one place are fused into one decision."""

    seed: int
    fold: int
    arm: Arm


def plan_jobs(study: Study, classes: Sequence[str], folds: int) -> dict[Place, list[Job]]:
    places = [
        Place(seed, fold, arm) for seed in study.seeds for fold in range(folds) for arm in ARMS if arm in study.arms
    ]
    return {place: _jobs_at(study, tuple(classes), place) for place in places}


def _jobs_at(study: Study, classes: tuple[str, ...], place: Place) -> list[Job]:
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
        )
        if joint := place.arm == "federated" and branch.federates:
            training = replace(training, personalisation=study.personalisation, proximal=study.strategy.proximal)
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
