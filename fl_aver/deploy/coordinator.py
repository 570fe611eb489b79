"""The coordinator: it enrols the sites, leads the training, and gathers their counts. It holds no recordings."""

import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from fl_aver.corpus.names import EMOTIONS, natural
from fl_aver.deploy.coordinator_run import Enrolment, write_coordinator_run
from fl_aver.deploy.counts import count_rows
from fl_aver.deploy.study_grid import StudyGrid, Unanswered
from fl_aver.deploy.terms import CONCLUDE, DISMISS, ENROL, fold_count, proposed_classes, terms_of
from fl_aver.errors import UserError
from fl_aver.federation.job import Job
from fl_aver.federation.server_app import Outcome, serve
from fl_aver.federation.transport.registry import Registry
from fl_aver.federation.transport.server import Server
from fl_aver.processor import resolve_device
from fl_aver.progress import console
from fl_aver.results.run import Run
from fl_aver.settings import plain
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import using_cache
from fl_aver.study.jobs import plan_jobs
from fl_aver.study.output import claimed_output
from fl_aver.training.client import Workspace
from fl_aver.training.store import TrainingStore

# Sites that are running find a restarted coordinator within this time.
_RECONNECT_SECONDS = 30.0


def coordinate(registry: Registry, listener: socket.socket, study: Study, sites: Sequence[str]) -> Run:
    """`study` comes from `terms.for_sites`."""
    workspace = Workspace(study.cache_dir.expanduser().resolve(), resolve_device(study.device))
    config = terms_of(study, None).study | {"sites": list(sites), "emotions": list(proposed_classes(study) or ())}
    server = Server(registry)
    with (
        claimed_output(study.output_dir.expanduser(), config),
        using_cache(workspace.cache_dir, study.cache_limit_gb),
        server.serving(listener),
    ):
        grid = StudyGrid(server, sites)
        console.print(f"Waiting at {registry.address} for {', '.join(sites)}.")
        grid.wait_for_sites(min(_RECONNECT_SECONDS, study.federation.patience))
        study, classes, enrolments = _agree(grid, study, sites)

        start = time.perf_counter()
        plan = plan_jobs(study, classes, fold_count(study))
        jobs = [job for found in plan.values() for job in found]
        outcomes = serve(grid, jobs, workspace.cache_dir, workspace.device)
        answers = _conclude(grid, study, workspace, outcomes, sites)
        if behind := [site for site, answer in answers.items() if _is_behind(answer)]:
            console.print(f"Sending {', '.join(behind)} what was missed.")
            serve(grid, jobs, workspace.cache_dir, workspace.device)
            answers |= _conclude(grid, study, workspace, outcomes, behind)

        counts, unreported = _gather(answers, classes, study.seeds)
        trainings = {place: [outcomes[job].training for job in found] for place, found in plan.items()}
        facts = {
            "privacy": study.privacy.statement(jobs),
            "trainings": {
                "trained": sum(outcome.trained for outcome in outcomes.values()),
                "reused": sum(outcome.reused for outcome in outcomes.values()),
            },
            "timings": {"total": time.perf_counter() - start},
        }
        run = write_coordinator_run(study, workspace, config, facts, trainings, enrolments, counts, unreported)
        # Those who stay can still get what they lack, when the same study is run again.
        if not unreported:
            grid.ask(DISMISS, {site: {} for site in sites}, _RECONNECT_SECONDS)
        return run


def _agree(grid: StudyGrid, study: Study, sites: Sequence[str]) -> tuple[Study, tuple[str, ...], list[Enrolment]]:
    """Settles the classes and the branches. Every site has accepted them before any training starts."""
    if (classes := proposed_classes(study)) is None:
        held = {name for site in _enrol(grid, study, None, sites) for name in site.emotions}
        classes = tuple(name for name in sorted(EMOTIONS) if name in held)
    if len(classes) < 2:
        raise UserError(f"A study needs two emotions or more, and this one has: {', '.join(classes) or 'none'}.")
    enrolments = _enrol(grid, study, classes, sites)
    lacking = [name for name in study.branches if not any(name in site.branches for site in enrolments)]
    if len(lacking) == len(study.branches):
        raise UserError(f"No site has enough {' or '.join(lacking)} to train on. Choose branches that suit their data.")
    if lacking:
        console.print(f"No site has {' or '.join(lacking)} to train on, so the study goes on without.")
        study = replace(study, **dict.fromkeys(lacking))  # type: ignore[arg-type]
        enrolments = _enrol(grid, study, classes, sites)
    return study, classes, enrolments


def _enrol(grid: StudyGrid, study: Study, classes: tuple[str, ...] | None, sites: Sequence[str]) -> list[Enrolment]:
    terms = terms_of(study, classes)
    grid.propose(plain(terms), terms.key)
    enrolled: dict[str, Enrolment] = {}
    deadline = None
    while missing := [site for site in sites if site not in enrolled]:
        for site, answer in grid.ask(ENROL, {site: {} for site in missing}, study.federation.timeout).items():
            if not isinstance(answer, Unanswered):
                enrolled[site] = _enrolment(site, answer)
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


def _gather(
    answers: Mapping[str, dict[str, Any] | Unanswered], classes: Sequence[str], seeds: Sequence[int]
) -> tuple[list[dict[str, Any]], list[str]]:
    rows, unreported = [], []
    for site in sorted(answers, key=natural):
        try:
            if isinstance(answer := answers[site], Unanswered):
                raise answer
            rows += count_rows(site, answer["confusions"], classes, seeds)
        except (Unanswered, KeyError, TypeError, ValueError) as error:
            console.print(f"No report from {site}: {error if isinstance(error, Unanswered) else 'it is incomplete.'}")
            unreported.append(site)
    return rows, unreported
