"""Runs a simulated study from its corpus to its run folder."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from time import perf_counter
from typing import Any

from fl_aver.code_version import look_again
from fl_aver.features.cache import open_features
from fl_aver.federation.job import Job
from fl_aver.federation.runtime import Machines
from fl_aver.federation.server_app import Outcome, serve
from fl_aver.federation.simulation.threads import meanwhile
from fl_aver.processor import resolve_device
from fl_aver.progress import console, merging_repeats
from fl_aver.results.folder import Run, save_run, scored_run
from fl_aver.results.tables import Tables
from fl_aver.settings import plain
from fl_aver.study import notices
from fl_aver.study.config import Study
from fl_aver.study.finished import Finished
from fl_aver.study.handover import save_model
from fl_aver.study.housekeeping import DamagedEntry, using_cache
from fl_aver.study.jobs import Place, Plan, plan_calibrations, plan_jobs, plan_refit
from fl_aver.study.membership import membership
from fl_aver.study.others import plan_others
from fl_aver.study.output import check_same_recordings, claimed_output, recordings_key
from fl_aver.study.preparation import Population, populate, prepare_corpus, readable_branches
from fl_aver.study.protocol import protocol
from fl_aver.study.saved_start import with_start
from fl_aver.study.tables import left_out_caveats, tabulate
from fl_aver.training.client_state import Workspace

# Another study may remove an entry that we have just made again, but a disk that spoils every file must end the study.
_MOST_REPEATS = 3


def run_study(study: Study) -> Run:
    # In a notebook, code and weights may have changed since the last study.
    look_again()
    workspace = Workspace(study.cache_dir.expanduser().resolve(), resolve_device(study.device))
    for branch in study.branches.values():
        for notice in branch.notices:
            console.print(notice)
    redone: Counter[Path] = Counter()
    with claimed_output(study.output_dir.expanduser(), plain(study)), study.runtime.start(workspace.device) as machines:
        while True:
            open_features.cache_clear()
            try:
                with using_cache(workspace.cache_dir, study.cache_limit_gb):
                    return _attempt(study, workspace, machines)
            except DamagedEntry as damage:
                redone[damage.entry] += 1
                if redone[damage.entry] > _MOST_REPEATS:
                    raise
                console.print(f"{damage.__cause__} That work is done again.")


def _attempt(study: Study, workspace: Workspace, machines: Machines) -> Run:
    config, study = plain(study), with_start(study, workspace.cache_dir)
    timings: dict[str, float] = {}
    with _timed(timings, "features"):
        listing = prepare_corpus(study, workspace, check_split=True, extract=machines.extract)
        check_same_recordings(study.output_dir.expanduser(), recordings := recordings_key(listing))
        study = readable_branches(study, listing, workspace)
        population = populate(study, listing, workspace)
    caveats = list(notices.excess_counts(study, population.scored_clients))
    for notice in (*notices.followed_columns(study, population), *caveats, *notices.large_tables(study, population)):
        console.print(notice)
    with _timed(timings, "training"), merging_repeats("Further trainings"):
        plan = plan_jobs(study, population.classes, population.folds, population.sites)
        plan |= plan_others(study, population) | plan_refit(study, population.classes, population.sites)
        calibrations = plan_calibrations(study, plan)
        both = {place: [*jobs, calibrations[place]] if place in calibrations else jobs for place, jobs in plan.items()}
        outcomes = _train(study, both, population, workspace, machines)
        calibrated = {place: outcomes[place].pop().training for place in calibrations}
    with _timed(timings, "scoring"):
        trainings = {place: [outcome.training for outcome in found] for place, found in outcomes.items()}
        finished = Finished(study, trainings, population.clients, population.pooled, calibrated)
        tables = tabulate(finished)
    # A branch that never federates has one outcome in two arms.
    distinct = {id(outcome): outcome for found in outcomes.values() for outcome in found}.values()
    facts: dict[str, Any] = {
        "protocol": protocol(study, population),
        "recordings": recordings,
        "skipped": [vars(skipped) for skipped in listing.skipped],
        "trainings": {"trained": sum(o.trained for o in distinct), "reused": sum(o.reused for o in distinct)},
        "device": workspace.device,
        "timings": timings | {"total": sum(timings.values())},
    }
    facts["protocol"]["caveats"] += [*caveats, *left_out_caveats(tables.rounds)]
    if study.membership:
        facts["membership"] = membership(finished)
    if privacy := study.privacy.statement(chain(*plan.values())):
        facts["privacy"] = privacy
    return hand_over(finished, config, facts, tables)


def hand_over(finished: Finished, config: dict[str, Any], facts: dict[str, Any], tables: Tables) -> Run:
    """Writes the model, and then the rest of the run folder, whose summary marks it as finished."""
    run = scored_run(finished.study.output_dir.expanduser(), config, facts, tables)
    provenance = {"protocol": facts["protocol"], "scores": run.summary["scores"], "privacy": facts.get("privacy")}
    save_model(run.folder / "model", finished, provenance)
    return save_run(run)


def _train(
    study: Study, plan: Plan, population: Population, workspace: Workspace, machines: Machines
) -> dict[Place, list[Outcome]]:
    central = [job for place, jobs in plan.items() if place.arm == "centralized" for job in jobs]
    outcomes: dict[Job, Outcome] = {}

    def train_centrally() -> dict[Job, Outcome]:
        trained = {job: population.pooled.train_alone(job.training) for job in central}
        return {job: Outcome(job.training, trained=int(new), reused=int(not new)) for job, new in trained.items()}

    with meanwhile(train_centrally, study.threads) as central_outcomes:
        if distributed := [job for place, jobs in plan.items() if place.arm != "centralized" for job in jobs]:
            with machines.connect(population.clients) as grid:
                outcomes = serve(grid, distributed, workspace.cache_dir, workspace.device)
        pooled = central_outcomes()
    return {
        place: [(pooled if place.arm == "centralized" else outcomes)[job] for job in jobs]
        for place, jobs in plan.items()
    }


@contextmanager
def _timed(timings: dict[str, float], name: str) -> Iterator[None]:
    start = perf_counter()
    yield
    timings[name] = perf_counter() - start
