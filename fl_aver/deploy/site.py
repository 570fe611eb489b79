"""A site: it checks each study against its own rules, takes part, and keeps its results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fl_aver.api import REPORT
from fl_aver.corpus.names import EMOTIONS, folded
from fl_aver.corpus.utterance import Listing
from fl_aver.deploy.counts import confusions_of
from fl_aver.deploy.rules import Declined, Rules
from fl_aver.deploy.site_study import SiteClient, SiteStudy
from fl_aver.deploy.terms import LOCAL_KEYS, Terms, fold_count, study_under
from fl_aver.deploy.vetting import vet
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.files import write_text
from fl_aver.processor import resolve_device
from fl_aver.progress import console
from fl_aver.results.console import print_run
from fl_aver.study.config import Study
from fl_aver.study.jobs import plan_jobs
from fl_aver.study.preparation import prepare_corpus
from fl_aver.training.client import Client, Workspace


class Site:
    """The `terms` and jobs that it is given are the coordinator's JSON, not yet checked."""

    def __init__(self, name: str, own: Study, rules: Rules, folder: Path, secret: str) -> None:
        self._own, self._rules, self._folder = own, rules, folder
        workspace = Workspace(own.cache_dir.expanduser().resolve(), resolve_device(own.device))
        self._blank = SiteClient(name, {}, workspace, secret=secret, fewest_utterances=rules.fewest_utterances)
        self.safeguards = Safeguards(rules.privacy, folder / "privacy")
        self._current: tuple[Terms, SiteStudy] | None = None

    def enrol(self, terms: Any) -> dict[str, Any]:
        agreed, study = self._accept(terms)
        listing = prepare_corpus(study, self._blank.workspace)
        corpus = study.dataset
        answer = {"corpus": corpus.title, "synthetic": corpus.synthetic, "caveats": corpus.caveats}
        if agreed.classes is None:
            return answer | {"emotions": _standard_emotions(listing)}
        part = self._prepared(agreed, study, listing)
        self.safeguards.admit(part.jobs)
        write_text(self._data_record(agreed), part.data_key)
        self._current = agreed, part
        console.print(f"Taking part in a study of {' and '.join(study.branches)} with {len(listing.utterances)} takes.")
        if study.privacy.conceals:
            return answer | {"branches": list(study.branches)}
        single = [job.training for job in part.jobs if not job.training.sources]
        return answer | {"branches": sorted({each.name for each in single if part.client.holds(each, "train")})}

    def client_for(self, terms: Any, job: Any) -> Client:
        part = self._resumed(terms)
        part.check(job)
        return part.client

    def conclude(self, terms: Any, fields: dict[str, Any]) -> dict[str, Any]:
        part = self._resumed(terms)
        if (run := part.conclude(fields["federated"])) is None:
            return {"complete": False}
        print_run(run)
        print(f"Model: {run.folder / 'model'}\nReport: {run.folder / REPORT}", flush=True)
        shares = self._rules.share_counts and not part.study.privacy.protects
        return {"complete": True, "confusions": confusions_of(run, self._rules.fewest_utterances) if shares else []}

    def _accept(self, raw: Any) -> tuple[Terms, Study]:
        terms = Terms(**raw)
        if taken := sorted(terms.study.keys() & set(LOCAL_KEYS)):
            raise Declined(f"{taken[0]} is for the site to set, not the coordinator.")
        vet(terms.study, Study, self._rules.allow)
        if not all(name.isprintable() for name in terms.classes or ()):
            raise Declined("The name of a class holds a control character.")
        study = study_under(terms, self._own)
        if study.privacy.conceals and terms.classes is None:
            raise Declined("Under this privacy setting a site does not tell its emotions. Set dataset.emotions.")
        for jobs in plan_jobs(study, terms.classes or (), 1).values():
            for job in jobs:
                self.safeguards.minimum.check(job)
                # A fusion network reads every modality.
                reads = [job.training.name] if job.training.name in study.branches else study.branches
                if job.joint and (kept := [name for name in reads if name in self._rules.never_share]):
                    raise Declined(f"The site's rules let nothing of its {kept[0]} leave. Do not federate {kept[0]}.")
        return terms, study

    def _prepared(self, terms: Terms, study: Study, listing: Listing) -> SiteStudy:
        classes = terms.classes or ()
        spelling = {folded(name): name for name in classes}
        if strays := sorted({u.emotion for u in listing.utterances if folded(u.emotion) not in spelling}):
            raise _misfit(strays, f"the study's classes ({', '.join(classes)})", study.privacy.conceals)
        respelt = tuple(replace(u, emotion=spelling[folded(u.emotion)]) for u in listing.utterances)
        # A floor would let one utterance switch several others on, which the noise does not allow for.
        blank = replace(self._blank, fewest_utterances=0) if study.privacy.conceals else self._blank
        part = SiteStudy(study, classes, replace(listing, utterances=respelt), blank)
        if len(part.client.holdings) != len(study.seeds) * fold_count(study):
            raise Declined("The split gives this site another number of folds than split.folds.")
        return part

    def _resumed(self, raw: Any) -> SiteStudy:
        """After a restart it is made anew, from the terms that come with every message."""
        if self._current is None or self._current[0] != Terms(**raw):
            terms, study = self._accept(raw)
            part = self._prepared(terms, study, prepare_corpus(study, self._blank.workspace))
            record = self._data_record(terms)
            # Other recordings give another split, and then what was trained on could be tested on.
            if not record.exists() or record.read_text(encoding="utf-8") != part.data_key:
                raise Declined("The site's recordings or its folder have changed. Start the study again to enrol it.")
            self._current = terms, part
        return self._current[1]

    def _data_record(self, terms: Terms) -> Path:
        return self._folder / "enrolled" / terms.key


def _standard_emotions(listing: Listing) -> list[str]:
    held = sorted({utterance.emotion for utterance in listing.utterances})
    if own := [name for name in held if name not in EMOTIONS]:
        raise _misfit(own, "the standard emotions")
    return held


def _misfit(labels: list[str], fitting: str, conceal: bool = False) -> Declined:
    """Only standard names go to the coordinator: any other label is a folder's name, and may be a person's."""
    named = [label for label in labels if label in EMOTIONS]
    own = len(labels) - len(named)
    told = ", ".join(named + [f"{own} of its own, named at the site"] * bool(own))
    return Declined(
        f"It holds labels that are not among {fitting}: {'they are named at the site' if conceal else told}. "
        "List them in the study's dataset.emotions, or have the site leave them out with its own dataset.emotions.",
        at_home=f"The labels: {', '.join(labels)}.",
    )
