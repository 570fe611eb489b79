"""The coordinator: it enrols the sites, leads the training, and gathers their scores. It holds no recordings."""

import socket
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fl_aver.corpus.names import EMOTIONS
from fl_aver.deploy.coordinator_run import Agreement, Enrolment, write_coordinator_run
from fl_aver.deploy.scores import SiteScores
from fl_aver.deploy.study_grid import StudyGrid, Unanswered
from fl_aver.deploy.terms import (
    CONCLUDE,
    DISMISS,
    ENROL,
    UNMASKED,
    Slot,
    Terms,
    plan_of,
    proposed_classes,
    slot_of,
    terms_of,
)
from fl_aver.errors import UserError
from fl_aver.federation.job import Job
from fl_aver.federation.protection.secure import FEWEST_CLIENTS
from fl_aver.federation.server_app import Outcome, serve
from fl_aver.federation.transport.registry import Registry
from fl_aver.federation.transport.server import Server
from fl_aver.hashing import digest
from fl_aver.processor import resolve_device
from fl_aver.progress import console, merging_repeats
from fl_aver.results.run import Run
from fl_aver.settings import plain
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import using_cache
from fl_aver.study.output import check_same_recordings, claimed_output
from fl_aver.study.saved_start import with_start
from fl_aver.training.client_state import Workspace
from fl_aver.training.store import TrainingStore

# Sites that are running find a restarted coordinator within this time.
_RECONNECT_SECONDS = 30.0


def coordinate(registry: Registry, listener: socket.socket, study: Study, sites: Sequence[str]) -> Run:
    server = Server(registry)
    with server.serving(listener):
        console.print(f"Waiting at {registry.address} for {', '.join(sites)}.")
        return lead(StudyGrid(server, sites, registry.folder), study)


def lead(grid: StudyGrid, study: Study) -> Run:
    """`study` comes from `terms.for_sites`."""
    sites = list(grid.sites.values())
    workspace = Workspace(study.cache_dir.expanduser().resolve(), resolve_device(study.device))
    config = terms_of(study, None).study | {"sites": list(sites), "emotions": list(proposed_classes(study) or ())}
    with (
        claimed_output(study.output_dir.expanduser(), config),
        using_cache(workspace.cache_dir, study.cache_limit_gb),
    ):
        grid.wait_for_sites(min(_RECONNECT_SECONDS, study.federation.patience))
        agreed = _agree(grid, with_start(study, workspace.cache_dir))
        study, recordings = agreed.study, digest([site.recordings for site in agreed.sites])
        check_same_recordings(study.output_dir.expanduser(), recordings)

        start = time.perf_counter()
        plan = plan_of(study, agreed.classes, agreed.alone)
        jobs = [job for found in plan.values() for job in found]
        with merging_repeats("Further trainings"):
            outcomes = serve(grid, jobs, workspace.cache_dir, workspace.device)
        answers = _conclude(grid, study, workspace, outcomes, sites)
        if behind := [site for site, answer in answers.items() if _is_behind(answer)]:
            console.print(f"Sending {', '.join(behind)} what was missed.")
            serve(grid, jobs, workspace.cache_dir, workspace.device)
            answers |= _conclude(grid, study, workspace, outcomes, behind)

        scores = _gather(answers, agreed)
        revoked = [site for site in sites if grid.carrier.is_revoked(site)]
        trainings = {place: [outcomes[job].training for job in found] for place, found in plan.items()}
        facts = {
            "recordings": recordings,
            "privacy": study.privacy.statement(jobs),
            "trainings": {
                "trained": sum(outcome.trained for outcome in outcomes.values()),
                "reused": sum(outcome.reused for outcome in outcomes.values()),
            },
            "timings": {"total": time.perf_counter() - start},
        }
        run = write_coordinator_run(agreed, workspace, config, facts, trainings, scores, revoked)
        # Those who stay can still get what they lack, when the same study is run again. After a revoke it never is.
        if revoked or len(scores) == len(sites):
            grid.ask(DISMISS, {site: {} for site in sites}, _RECONNECT_SECONDS)
        return run


def _agree(grid: StudyGrid, study: Study) -> Agreement:
    """Settles the classes, the branches and what is shared. Every site has accepted them before any training."""
    if (classes := proposed_classes(study)) is None:
        held = {name for site in _enrol(grid, study, terms_of(study, None)) for name in site.emotions}
        classes = tuple(name for name in sorted(EMOTIONS) if name in held)
    if len(classes) < 2:
        raise UserError(f"A study needs two emotions or more, and this one has: {', '.join(classes) or 'none'}.")
    sites = _enrol(grid, study, terms_of(study, classes))
    lacking = [name for name in study.branches if not any(name in site.branches for site in sites)]
    if len(lacking) == len(study.branches):
        raise UserError(f"No site has any {' or '.join(lacking)} to train on. Choose branches that suit their data.")
    if lacking:
        console.print(f"No site has {' or '.join(lacking)} to train on, so the study goes on without.")
        study = replace(study, **dict.fromkeys(lacking))  # type: ignore[arg-type]
        sites = _enrol(grid, study, terms_of(study, classes))
    alone: list[Slot] = []
    while unshared := _unshared(study, classes, alone, sites):
        alone += unshared
        sites = _enrol(grid, study, terms_of(study, classes, alone))
    return Agreement(study, classes, alone, sites)


def _unshared(study: Study, classes: tuple[str, ...], alone: list[Slot], sites: Sequence[Enrolment]) -> list[Slot]:
    """The joint trainings for which too few sites have takes that they may sum. Masks hide one site among several."""
    needed = FEWEST_CLIENTS if study.privacy.masks else 1
    sharers = Counter(slot for site in sites for slot in set(site.shares))
    joint = [slot_of(job.training) for jobs in plan_of(study, classes, alone).values() for job in jobs if job.joint]
    if joint and all(sharers[slot] < needed for slot in joint):
        idle = ", ".join(site.name for site in sites if not site.shares)
        raise UserError(
            f"Nothing can be trained together: no branch has {needed} site(s) with takes that they may sum. A site "
            "needs its fewest_utterances (5 by default) of an emotion, outside its test set"
            + (f", and these have not: {idle}." if idle else ".")
            + f" {UNMASKED}" * (study.privacy.masks and any(sharers.values()))
        )
    return [slot for slot in joint if sharers[slot] < needed]


def _enrol(grid: StudyGrid, study: Study, terms: Terms) -> list[Enrolment]:
    grid.propose(plain(terms), terms.key)
    sites, enrolled = list(grid.sites.values()), dict[str, Enrolment]()
    deadline = None
    while missing := [site for site in sites if site not in enrolled]:
        for site, answer in grid.ask(ENROL, {site: {} for site in missing}, study.federation.timeout).items():
            if not isinstance(answer, Unanswered):
                enrolled[site] = _enrolment(site, answer)
            elif grid.carrier.is_revoked(site):
                raise UserError(f"Site {site} was revoked. Run the study again, and it starts without that site.")
            elif not answer.absent:
                raise UserError(f"Site {site} does not take part: {answer}")
        if absent := [site for site in sites if site not in enrolled]:
            deadline = deadline or time.monotonic() + study.federation.patience
            if time.monotonic() >= deadline:
                raise UserError(
                    f"{', '.join(absent)} did not connect within federation.patience={study.federation.patience:g} "
                    "seconds. Start `fl-aver client join` there, or choose the sites with --site."
                )
            time.sleep(1)
    return [enrolled[site] for site in sites]


def _enrolment(site: str, answer: dict[str, Any]) -> Enrolment:
    try:
        return Enrolment(**answer)
    except ValueError as error:
        raise UserError(f"Site {site} sent a malformed answer. Leave it out with --site, or revoke it.") from error


def _conclude(
    grid: StudyGrid, study: Study, workspace: Workspace, outcomes: Mapping[Job, Outcome], sites: Sequence[str]
) -> dict[str, dict[str, Any] | Unanswered]:
    keys = [str(outcome.training.joint_key) for job, outcome in outcomes.items() if job.joint]
    histories = {key: TrainingStore(workspace.cache_dir, key).history() for key in keys}
    questions = {
        site: {
            "federated": [
                {"key": key, "rounds": [vars(record) for record in histories[key] if record.client == site]}
                for key in keys
            ]
        }
        for site in sites
    }
    return grid.ask(CONCLUDE, questions, study.federation.timeout)


def _is_behind(answer: dict[str, Any] | Unanswered) -> bool:
    return isinstance(answer, dict) and answer.get("complete") is False


def _gather(answers: Mapping[str, dict[str, Any] | Unanswered], agreed: Agreement) -> dict[str, SiteScores]:
    """Of the sites that have reported."""
    gathered = {}
    for site in (site.name for site in agreed.sites):
        try:
            if isinstance(answer := answers[site], Unanswered):
                raise answer
            if answer["complete"] is not True:
                raise ValueError
            sent = SiteScores(scores=answer.get("scores", ()), gains=answer.get("gains", ()))
            sent.check(agreed.classes, agreed.study.seeds)
            gathered[site] = sent
        except (Unanswered, KeyError, ValueError) as error:
            console.print(f"No report from {site}: {error if isinstance(error, Unanswered) else 'it is incomplete.'}")
    return gathered
