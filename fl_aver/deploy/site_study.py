"""A site's part in one study: the jobs that it has agreed to, and its own run folder at the end."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fl_aver.api import REPORT
from fl_aver.corpus.utterance import Holding, Listing
from fl_aver.deploy.notice import shared_caveats
from fl_aver.deploy.rules import Declined
from fl_aver.deploy.site_client import SiteClient, own_holdings, pin, pinned, stand_ins
from fl_aver.deploy.take_groups import TakeGroups
from fl_aver.deploy.terms import Terms, fold_count, plan_of
from fl_aver.hashing import digest
from fl_aver.progress import console
from fl_aver.report.page import write_report
from fl_aver.results.run import Run
from fl_aver.settings import plain
from fl_aver.study.config import Study
from fl_aver.study.finished import Finished
from fl_aver.study.output import claimed_output, recordings_key
from fl_aver.study.preparation import Population
from fl_aver.study.protocol import protocol
from fl_aver.study.run import hand_over
from fl_aver.study.tables import tabulate
from fl_aver.tensors import DamagedFile
from fl_aver.training.store import Record


@contextmanager
def concealing_failure(study: Study, consequence: str) -> Iterator[None]:
    """Under differential privacy a failure would tell of the recordings, so the site's owner alone hears of it."""
    try:
        yield
    except Exception as error:
        if not study.privacy.conceals:
            raise
        console.print(f"Error: {error} The coordinator is not told. {consequence}")


class SiteStudy:
    def __init__(
        self, terms: Terms, study: Study, listing: Listing, blank: SiteClient, folder: Path, fewest: int
    ) -> None:
        """`blank` has no holdings yet, and `folder` keeps what the site must remember from study to study."""
        self.terms, self.study, self.listing = terms, study, listing
        self.plan = plan_of(study, terms.classes, terms.alone)
        self.jobs = [job for jobs in self.plan.values() for job in jobs]
        self._begun = False
        self._groups = TakeGroups(folder / "groups.json", fewest)
        self._pins: dict[tuple[int, int], Path] = {}

        holdings = {(place.seed, place.fold): Holding((), (), ()) for place in self.plan}
        with concealing_failure(study, "The site sends only noise."):
            holdings |= own_holdings(study, listing.utterances) if listing.utterances else {}
        joint = [job.training for job in self.jobs if job.joint]
        if not study.privacy.conceals:
            self.client = replace(blank, holdings=holdings).held_to(self._groups, joint)
            return
        # No takes are withheld: one take could then switch several others on, which the noise does not allow for.
        keys = stand_ins(study, self.jobs)
        self._pins = {(t.seed, t.fold): folder / "splits" / f"{keys[t.seed, t.fold]}.json" for t in joint}
        holdings |= {place: pinned(listing.utterances, file) for place, file in self._pins.items() if file.exists()}
        self.client = replace(blank, holdings=holdings, stand_ins=keys)

    def begin(self) -> None:
        """Writes down which takes the study uses. One that is proposed and never begun binds the site to nothing."""
        if not self._begun:
            self._groups.save()
            for place, file in self._pins.items():
                pin(self.client.holdings[place], file)
            self._begun = True

    def may_send_counts(self) -> bool:
        """Not if they, beside an earlier study's, would show how a few test takes were labelled and decided."""
        tested = list({take.id: take for holding in self.client.holdings.values() for take in holding.test}.values())
        groups = deepcopy(self._groups)
        if allowed := len(groups.summable(tested, "test")) == len(tested):
            groups.save()
        return allowed

    @property
    def caveats(self) -> Iterator[str]:
        if most := max(map(len, self.client.withheld.values()), default=0):
            yield (
                f"Up to {most} of this site's {len(self.listing.utterances)} takes stay out of a federated training, "
                "since a sum or a difference of sums would hold fewer than its rule fewest_utterances allows."
            )
        used = {take.id for holding in self.client.holdings.values() for take in holding.utterances}
        if used and (unused := len(self.listing.utterances) - len(used)) and self._pins:
            yield f"{unused} take(s) came after this study first began, and are left out. Other seeds would use them."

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
        needed = [training for training in everything if training.joint_key or not self.study.privacy.conceals]
        if not all(path.exists() for training in needed for path in client.model_files(training)):
            return None
        for job, fields in told.items():
            store = client.store(replace(job.training, joint_key=fields["key"]))
            try:
                store.history()  # It is there if this machine's cache is also the coordinator's.
            except DamagedFile:
                store.append_history([Record(**record) for record in fields["rounds"]], after=0)

        recordings = recordings_key(self.listing)
        name = digest(recordings, list(map(plain, everything)), self.study.voting, plain(self.study.fusion))[:8]
        study = replace(self.study, output_dir=self.study.output_dir / f"study-{name}")
        finished = Finished(study, trainings, [client])
        tables = tabulate(finished)
        own_rounds = tables.rounds[tables.rounds["client"] == client.name] if len(tables.rounds) else tables.rounds
        population = Population(self.listing, self.terms.classes or (), fold_count(study), (client,), client, True)
        stated = protocol(study, population)
        stated["partition"] = f"one site of {study.federation.clients}"
        stated["caveats"] += [*self.caveats, *shared_caveats(study, self.terms.alone)]
        facts = {
            "protocol": stated,
            "recordings": recordings,
            "skipped": [vars(skipped) for skipped in self.listing.skipped],
            "device": client.workspace.device,
            "privacy": study.privacy.statement(self.jobs),
        }
        # The folder's name stands for the study, so no config needs to be compared.
        with claimed_output(study.output_dir.expanduser(), {}):
            run = hand_over(finished, plain(study), facts, replace(tables, rounds=own_rounds))
        write_report([run], run.folder / REPORT)
        return run
