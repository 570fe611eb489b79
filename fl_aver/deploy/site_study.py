"""A site's part in one study: the jobs that it has agreed to, and its own run folder at the end."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from fl_aver.api import REPORT
from fl_aver.corpus.holdings import make_folds
from fl_aver.corpus.utterance import Listing, Subset
from fl_aver.deploy.rules import Declined
from fl_aver.federation.job import Job
from fl_aver.hashing import digest
from fl_aver.report.page import write_report
from fl_aver.results.run import Run
from fl_aver.settings import plain
from fl_aver.study.config import Study
from fl_aver.study.finished import Finished
from fl_aver.study.jobs import Place, plan_jobs
from fl_aver.study.output import claimed_output
from fl_aver.study.preparation import Population
from fl_aver.study.run import hand_over, protocol
from fl_aver.study.tables import tabulate
from fl_aver.tensors import DamagedFile
from fl_aver.training.client import Client
from fl_aver.training.examples import Examples
from fl_aver.training.plan import Training
from fl_aver.training.store import Record, TrainingStore


@dataclass(frozen=True)
class SiteClient(Client):
    secret: str = ""
    fewest_utterances: int = 1

    def fingerprint(self, training: Training) -> str:
        """Keyed, so that nobody can test a guess at the site's recordings against it."""
        return digest(self.secret, super().fingerprint(training))

    def store(self, training: Training) -> TrainingStore:
        """The coordinator chooses joint keys, and must not be able to name a model that the site trains alone."""
        store = super().store(training)
        if training.joint_key:
            return store
        return TrainingStore(self.workspace.cache_dir, digest(self.secret, store.folder.name))

    def examples(self, training: Training, subset: Subset) -> Examples:
        """A sum over very few utterances would give each away, so then the site acts as if it had none."""
        examples = super().examples(training, subset)
        if subset != "test" and (examples.counts > 0).sum() < self.fewest_utterances:
            return self.examples_of(training, ())
        return examples

    def holds(self, training: Training, subset: Subset) -> bool:
        return super().holds(training, subset) if training.sources else len(self.examples(training, subset)) > 0


@dataclass(frozen=True)
class SiteStudy:
    study: Study
    classes: tuple[str, ...]
    listing: Listing
    # It has no holdings yet.
    blank: SiteClient

    @cached_property
    def client(self) -> SiteClient:
        study, utterances = self.study, self.listing.utterances
        holdings = {
            (seed, fold): next(iter(held.values()))
            for seed in study.seeds
            for fold, held in enumerate(make_folds(study.dataset, utterances, study.split, study.partition, 1, seed))
        }
        return replace(self.blank, holdings=holdings)

    @cached_property
    def data_key(self) -> str:
        return digest([(u.id, u.speaker, u.emotion, dict(u.content)) for u in self.listing.utterances])

    @cached_property
    def plan(self) -> dict[Place, list[Job]]:
        return plan_jobs(self.study, self.classes, len(self.client.holdings) // len(self.study.seeds))

    @cached_property
    def jobs(self) -> list[Job]:
        return [job for jobs in self.plan.values() for job in jobs]

    @cached_property
    def _agreed(self) -> set[str]:
        return {digest(plain(job)) for job in self.jobs}

    def check(self, job: Any) -> None:
        """Compares the JSON with what follows from the vetted terms, so a job that differs is never even parsed."""
        if job["joint"] is True:
            job = job | {"training": job["training"] | {"joint_key": None}}
        sources = [
            s | {"joint_key": None} if s["name"] in job["joint_sources"] else s for s in job["training"]["sources"]
        ]
        job = job | {"training": job["training"] | {"sources": sources}}
        if digest(job) not in self._agreed:
            raise Declined("This job is no part of the study that the site agreed to.")

    def conclude(self, federated: Sequence[dict[str, Any]]) -> Run | None:
        """`federated` gives each joint job's key and this site's rounds in it. None means that a model is missing."""
        joint = [job for job in self.jobs if job.joint]
        told = dict(zip(joint, federated, strict=True))
        keys = {job.training: fields["key"] for job, fields in told.items()}
        trainings = {place: [job.keyed(keys) for job in jobs] for place, jobs in self.plan.items()}
        client, everything = self.client, [training for found in trainings.values() for training in found]
        if not all(path.exists() for training in everything for path in client.model_files(training)):
            return None
        for job, fields in told.items():
            store = client.store(replace(job.training, joint_key=fields["key"]))
            try:
                store.history()  # It is there if this machine's cache is also the coordinator's.
            except DamagedFile:
                store.append_history([Record(**record) for record in fields["rounds"]], after=0)

        name = digest(self.data_key, list(map(plain, everything)), self.study.voting, plain(self.study.fusion))[:8]
        study = replace(self.study, output_dir=self.study.output_dir / f"study-{name}")
        finished = Finished(study, trainings, [client])
        tables = tabulate(finished)
        own_rounds = tables.rounds[tables.rounds["client"] == client.name] if len(tables.rounds) else tables.rounds
        folds = len(client.holdings) // len(study.seeds)
        facts = {
            "protocol": protocol(study, Population(self.listing, self.classes, folds, (client,), client))
            | {"partition": f"one site of {study.federation.clients}"},
            "skipped": [vars(skipped) for skipped in self.listing.skipped],
            "device": client.workspace.device,
            "privacy": study.privacy.statement(self.jobs),
        }
        # The folder's name stands for the study, so no config needs to be compared.
        with claimed_output(study.output_dir.expanduser(), {}):
            run = hand_over(finished, plain(study), facts, replace(tables, rounds=own_rounds))
        write_report([run], run.folder / REPORT)
        return run
