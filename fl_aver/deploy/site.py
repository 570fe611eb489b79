"""A site: it checks each study against its own rules, takes part, and keeps its results."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fl_aver.api import REPORT
from fl_aver.corpus.names import EMOTIONS, folded
from fl_aver.corpus.utterance import Listing
from fl_aver.deploy.notice import notice
from fl_aver.deploy.rules import Declined, Rules
from fl_aver.deploy.scores import scores_of
from fl_aver.deploy.site_client import SiteClient
from fl_aver.deploy.site_study import SiteStudy, concealing_failure
from fl_aver.deploy.terms import LOCAL_KEYS, Terms, encoder_digests, shared_modalities, slot_of, study_under
from fl_aver.deploy.vetting import vet
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.files import write_text
from fl_aver.hashing import digest
from fl_aver.processor import resolve_device
from fl_aver.progress import console
from fl_aver.results.console import print_run
from fl_aver.study.config import Study
from fl_aver.study.jobs import plan_jobs
from fl_aver.study.output import recordings_key
from fl_aver.study.preparation import prepare_corpus
from fl_aver.training.client import Client
from fl_aver.training.client_state import Workspace


class Site:
    """The `terms` and jobs that it is given are the coordinator's JSON, not yet checked."""

    def __init__(self, name: str, own: Study, rules: Rules, folder: Path, secret: str) -> None:
        self._own, self._rules, self._folder = own, rules, folder
        workspace = Workspace(own.cache_dir.expanduser().resolve(), resolve_device(own.device))
        self._blank = SiteClient(name, {}, workspace, secret=secret)
        self.safeguards = Safeguards(rules.privacy, folder / "privacy")
        self.installation = digest("installation", secret)
        self._current: SiteStudy | None = None
        self._announced: dict[str, Any] = {}

    def enrol(self, raw: Any) -> dict[str, Any]:
        terms, study = self._accept(raw)
        corpus = study.dataset
        answer = {"corpus": corpus.title, "synthetic": corpus.synthetic, "caveats": corpus.caveats}
        if terms.classes is None:
            return answer | {"emotions": _standard_emotions(prepare_corpus(study, self._blank.workspace))}
        part = self._prepared(terms, study)
        self.safeguards.admit(part.jobs)
        write_text(self._enrolment_file(terms), recordings := self._recordings(part))
        self._current = part
        takes = len(part.listing.utterances)
        console.print(f"Taking part in a study of {' and '.join(study.branches)} with {takes} takes.", *part.caveats)

        client, claims_all = part.client, study.privacy.conceals
        single = [job.training for job in part.jobs if not job.training.sources]
        joint = [job.training for job in part.jobs if job.joint]
        return answer | {
            "recordings": recordings,
            "branches": sorted({each.name for each in single if claims_all or client.holds(each, "train")}),
            "shares": [slot_of(each) for each in joint if claims_all or client.shares(each, "train")],
            "withholds": bool(client.withheld),
        }

    def client_for(self, terms: Any, job: Any) -> Client:
        part = self._resumed(terms)
        part.check(job)
        part.begin()
        return part.client

    def conclude(self, terms: Any, fields: dict[str, Any]) -> dict[str, Any]:
        part, scores = self._resumed(terms), {}
        with concealing_failure(part.study, "The site has no report."):
            if (run := part.conclude(fields["federated"])) is None:
                return {"complete": False}
            print_run(run)
            print(f"Model: {run.folder / 'model'}\nReport: {run.folder / REPORT}", flush=True)
            if self._rules.share_counts and not part.study.privacy.conceals:
                scores = scores_of(run, self._rules.fewest_utterances, part.may_send_counts())
        self._announced = {}
        return {"complete": True, **scores}

    def _accept(self, raw: Any) -> tuple[Terms, Study]:
        """Nothing here looks at the recordings."""
        terms = Terms(**raw)
        if taken := sorted(terms.study.keys() & set(LOCAL_KEYS)):
            raise Declined(f"{taken[0]} is for the site to set, not the coordinator.")
        vet(terms.study, Study, self._rules.allow)
        if not all(name.isprintable() for name in terms.classes or ()):
            raise Declined("The name of a class holds a control character.")
        study = study_under(terms, self._own)
        if not set(study.arms) <= {"local", "federated"}:
            raise Declined("A site takes part in the local and the federated arm alone.")
        if study.privacy.conceals and terms.classes is None:
            raise Declined("Under this privacy setting a site does not tell its emotions. Set dataset.emotions.")
        for jobs in plan_jobs(study, terms.classes or (), 1).values():
            for job in jobs:
                self.safeguards.minimum.check(job)
        if kept := [name for name in shared_modalities(study) if name in self._rules.never_share]:
            raise Declined(f"The site's rules let nothing of its {kept[0]} leave. Do not federate {kept[0]}.")
        if other := [name for name, own in encoder_digests(study).items() if own != terms.encoders.get(name)]:
            raise Declined(
                f"Its {other[0]} encoder has other weights than the coordinator's, so their features cannot be summed. "
                f"Give all machines the same file for {other[0]}.weights."
            )
        # A study is proposed several times while its classes are settled and branches are dropped.
        if any(value not in (None, self._announced.get(key)) for key, value in terms.study.items()):
            print(notice(study, self._rules), flush=True)
            self._announced = terms.study
        return terms, study

    def _prepared(self, terms: Terms, study: Study) -> SiteStudy:
        listing = Listing(())
        with concealing_failure(study, "The site sends only noise."):
            listing = prepare_corpus(study, self._blank.workspace)
        listing = _in_classes(listing, terms.classes or (), study.privacy.conceals)
        return SiteStudy(terms, study, listing, self._blank, self.safeguards.folder, self._rules.fewest_utterances)

    def _resumed(self, raw: Any) -> SiteStudy:
        """After a restart it is made anew, from the terms that come with every message."""
        if self._current is None or self._current.terms != Terms(**raw):
            part = self._prepared(*self._accept(raw))
            file = self._enrolment_file(part.terms)
            # Other recordings give another split, and then what was trained on could be tested on.
            if not file.exists() or file.read_text(encoding="utf-8") != self._recordings(part):
                raise Declined(
                    "The site's recordings, rules or folder have changed. Start the study again to enrol it."
                )
            self._current = part
        return self._current

    def _recordings(self, part: SiteStudy) -> str:
        """A keyed digest of what the site brings to the study. Under differential privacy it would tell too much."""
        if part.study.privacy.conceals:
            return ""
        return digest(self._blank.secret, recordings_key(part.listing), sorted(part.client.withheld.items()))

    def _enrolment_file(self, terms: Terms) -> Path:
        return self._folder / "enrolled" / terms.key


def _standard_emotions(listing: Listing) -> list[str]:
    held = sorted({utterance.emotion for utterance in listing.utterances})
    if own := [name for name in held if name not in EMOTIONS]:
        raise _misfit(own, "the standard emotions")
    return held


def _in_classes(listing: Listing, classes: tuple[str, ...], leave_out: bool) -> Listing:
    spelling = {folded(name): name for name in classes}
    if strays := sorted({u.emotion for u in listing.utterances if folded(u.emotion) not in spelling}):
        if not leave_out:
            raise _misfit(strays, f"the study's classes ({', '.join(classes)})")
        note = f"Labels that are not among the study's classes are left out: {', '.join(strays)}."
        console.print(f"{note} dataset.labels can map them.")
        listing = replace(listing, notes=(*listing.notes, note))
    kept = (replace(u, emotion=spelling[folded(u.emotion)]) for u in listing.utterances if u.emotion not in strays)
    return replace(listing, utterances=tuple(kept))


def _misfit(labels: list[str], fitting: str) -> Declined:
    """Only standard names go to the coordinator: any other label is a folder's name, and may be a person's."""
    named = [label for label in labels if label in EMOTIONS]
    own = len(labels) - len(named)
    told = ", ".join(named + [f"{own} of its own, named at the site"] * bool(own))
    return Declined(
        f"It holds labels that are not among {fitting}: {told}. "
        "List them in the study's dataset.emotions, or have the site map or drop them with its dataset.labels.",
        at_home=f"The labels: {', '.join(labels)}. For example: 'dataset.labels={{{labels[0]}: null}}'",
    )
