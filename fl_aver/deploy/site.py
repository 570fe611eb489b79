"""A site: it checks each study against its own rules, takes part, and keeps its results."""

import secrets
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from fl_aver.api import REPORT
from fl_aver.corpus.names import EMOTIONS, folded
from fl_aver.corpus.utterance import Listing
from fl_aver.deploy.counts import confusions_of
from fl_aver.deploy.engagement import Engagement, SiteClient
from fl_aver.deploy.rules import Rules
from fl_aver.deploy.terms import LOCAL_KEYS, Terms, fold_count, study_under
from fl_aver.deploy.vetting import vet
from fl_aver.federation.deployment.credentials import write_private
from fl_aver.federation.deployment.invitation import Invitation
from fl_aver.federation.deployment.site_app import Declined, site_app
from fl_aver.federation.deployment.status import sole_use
from fl_aver.federation.deployment.supernode import SuperNode
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.files import write_text
from fl_aver.hashing import digest
from fl_aver.processor import resolve_device
from fl_aver.progress import console
from fl_aver.results.console import print_run
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import using_cache
from fl_aver.study.jobs import plan_jobs
from fl_aver.study.preparation import prepare_corpus
from fl_aver.training.client import Client, Workspace


def join(invitation: Invitation, own: Study, rules: Rules, folder: Path, stay: bool = False) -> None:
    """Takes part in one study, or with `stay` in every one. Of `own`, only the settings of this machine count."""
    folder.mkdir(parents=True, exist_ok=True)
    if all(path.name == "site.yaml" for path in folder.iterdir()):
        folder.chmod(0o700)
    with (
        sole_use(folder, f"Another site is running in {folder}. Stop it, or give this one its own --folder."),
        using_cache(own.cache_dir.expanduser().resolve(), own.cache_limit_gb),
    ):
        if not (folder / "secret").exists():
            write_private(folder / "secret", secrets.token_hex(32))
        secret = (folder / "secret").read_text(encoding="utf-8")
        node = SuperNode(invitation, digest("installation", secret), console.print)
        site = Site(invitation.site, own, rules, folder, secret, dismiss=(lambda: None) if stay else node.stop)
        node.serve(site_app(site, folder / "sent.jsonl"))


class Site:
    def __init__(
        self, name: str, own: Study, rules: Rules, folder: Path, secret: str, dismiss: Callable[[], None]
    ) -> None:
        self._own, self._rules, self._folder, self._dismiss = own, rules, folder, dismiss
        workspace = Workspace(own.cache_dir.expanduser().resolve(), resolve_device(own.device))
        self._blank = SiteClient(name, {}, workspace, secret=secret, fewest_utterances=rules.fewest_utterances)
        self.safeguards = Safeguards(rules.privacy, folder / "privacy")
        self._current: tuple[Terms, Engagement] | None = None

    def enrol(self, terms: Any) -> dict[str, Any]:
        agreed, study = self._accept(terms)
        listing = prepare_corpus(study, self._blank.workspace)
        corpus = study.dataset
        answer = {"corpus": corpus.title, "synthetic": corpus.synthetic, "caveats": corpus.caveats}
        if agreed.classes is None:
            return answer | {"emotions": _standard_emotions(listing)}
        engagement = self._engage(agreed, study, listing)
        self.safeguards.admit(engagement.jobs)
        write_text(self._data_record(agreed), engagement.data_key)
        self._current = agreed, engagement
        console.print(f"Taking part in a study of {' and '.join(study.branches)} with {len(listing.utterances)} takes.")
        if study.privacy.conceals:
            return answer | {"branches": list(study.branches)}
        single = [job.training for job in engagement.jobs if not job.training.sources]
        return answer | {"branches": sorted({each.name for each in single if engagement.client.holds(each, "train")})}

    def client_for(self, terms: Any, job: Any) -> Client:
        engagement = self._engagement(terms)
        engagement.check(job)
        return engagement.client

    def conclude(self, terms: Any, fields: dict[str, Any]) -> dict[str, Any]:
        engagement = self._engagement(terms)
        if (run := engagement.conclude(fields["federated"])) is None:
            return {"complete": False}
        print_run(run)
        print(f"Model: {run.folder / 'model'}\nReport: {run.folder / REPORT}", flush=True)
        shares = self._rules.share_counts and not engagement.study.privacy.protects
        return {"complete": True, "confusions": confusions_of(run, self._rules.fewest_utterances) if shares else []}

    def dismiss(self) -> None:
        self._dismiss()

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

    def _engage(self, terms: Terms, study: Study, listing: Listing) -> Engagement:
        classes = terms.classes or ()
        spelling = {folded(name): name for name in classes}
        if strays := sorted({u.emotion for u in listing.utterances if folded(u.emotion) not in spelling}):
            raise _misfit(strays, f"the study's classes ({', '.join(classes)})", study.privacy.conceals)
        respelt = tuple(replace(u, emotion=spelling[folded(u.emotion)]) for u in listing.utterances)
        # A floor would let one utterance switch several others on, which the noise does not allow for.
        blank = replace(self._blank, fewest_utterances=0) if study.privacy.conceals else self._blank
        engagement = Engagement(study, classes, replace(listing, utterances=respelt), blank)
        if len(engagement.client.holdings) != len(study.seeds) * fold_count(study):
            raise Declined("The split gives this site another number of folds than split.folds.")
        return engagement

    def _engagement(self, raw: Any) -> Engagement:
        """After a restart it is made anew, from the terms that come with every message."""
        if self._current is None or self._current[0] != Terms(**raw):
            terms, study = self._accept(raw)
            engagement = self._engage(terms, study, prepare_corpus(study, self._blank.workspace))
            record = self._data_record(terms)
            # Other recordings give another split, and then what was trained on could be tested on.
            if not record.exists() or record.read_text(encoding="utf-8") != engagement.data_key:
                raise Declined("The site's recordings or its folder have changed. Start the study again to enrol it.")
            self._current = terms, engagement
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
