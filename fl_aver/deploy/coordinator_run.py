"""The coordinator's run folder: the shared model, and a report made from the sites' scores."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import AfterValidator

from fl_aver.api import REPORT
from fl_aver.corpus.holdings import REFIT
from fl_aver.corpus.utterance import Holding
from fl_aver.deploy.notice import shared_caveats
from fl_aver.deploy.scores import SiteScores, counts_table, summary_of
from fl_aver.deploy.terms import Slot, fold_count
from fl_aver.federation.transport.protocol import printable
from fl_aver.inference.bundle import GENERAL
from fl_aver.progress import console
from fl_aver.report.page import write_report
from fl_aver.results.folder import write_run
from fl_aver.results.run import Run
from fl_aver.results.tables import Tables
from fl_aver.settings import settings
from fl_aver.study.config import Study
from fl_aver.study.finished import Finished
from fl_aver.study.handover import save_model
from fl_aver.study.jobs import Place
from fl_aver.study.saved_start import start_caveats
from fl_aver.study.tables import rounds_table
from fl_aver.training.client import Client
from fl_aver.training.client_state import Workspace
from fl_aver.training.plan import Training
from fl_aver.training.store import TrainingStore

Words = Annotated[str, AfterValidator(printable)]


@settings
class Enrolment:
    """A site's answer to an enrolment. The corpus's title and caveats are those of its reader, not of its data."""

    name: str
    corpus: Words
    synthetic: bool
    caveats: tuple[Words, ...]
    emotions: tuple[str, ...] = ()
    # A keyed digest.
    recordings: str = ""
    # What it can train, the joint trainings to which it can add a term, and whether any takes stay out of those.
    branches: tuple[str, ...] = ()
    shares: tuple[Slot, ...] = ()
    withholds: bool = False


@dataclass(frozen=True)
class Agreement:
    study: Study
    classes: tuple[str, ...]
    alone: Sequence[Slot]
    sites: Sequence[Enrolment]


def write_coordinator_run(
    agreed: Agreement,
    workspace: Workspace,
    config: dict[str, Any],
    facts: dict[str, Any],
    trainings: Mapping[Place, Sequence[Training]],
    scores: Mapping[str, SiteScores],
    revoked: Sequence[str],
) -> Run:
    study, sites, folder = agreed.study, agreed.sites, agreed.study.output_dir.expanduser()
    caveats = list(dict.fromkeys(caveat for site in sites for caveat in site.caveats))
    caveats += [*_caveats_on_sites(sites, scores, revoked), *shared_caveats(study, agreed.alone), *start_caveats(study)]
    protocol = {
        "corpus": " and ".join(dict.fromkeys(site.corpus for site in sites)),
        "synthetic": any(site.synthetic for site in sites),
        "caveats": caveats,
        "classes": list(agreed.classes),
        "split": study.split.title,
        "partition": "real sites, each tested on its own recordings",
        "clients": len(sites),
        "own_test_sets": True,
        "folds": fold_count(study),
        "seeds": list(study.seeds),
        "voting": study.voting,
    }
    facts = {"protocol": protocol, **facts, **summary_of(scores)}
    joint = {place: kept for place, found in trainings.items() if (kept := [t for t in found if t.joint_key])}
    rounds = rounds_table(
        (place, training.name, TrainingStore(workspace.cache_dir, str(training.joint_key)))
        for place, found in joint.items()
        for training in found
        if place.fold != REFIT
    )
    if missed := sorted(set(rounds.loc[rounds["left_out"].astype(bool), "client"])):
        caveats.append(f"Some rounds went on without {', '.join(missed)}; rounds.csv says which.")
    if joint and not study.personalisation.private:
        _save_shared_model(study, workspace, joint, facts)
    else:
        console.print("No whole network is shared in this study, so only the sites have a model.")
    run = write_run(folder, config, facts, Tables(rounds=rounds, counts=counts_table(scores, agreed.classes)))
    write_report([run], folder / REPORT)
    return run


def _caveats_on_sites(
    sites: Sequence[Enrolment], scores: Mapping[str, SiteScores], revoked: Sequence[str]
) -> Iterator[str]:
    unreported = [site.name for site in sites if site.name not in scores and site.name not in revoked]
    # After a revoke, the same command makes a new study of the sites that are left.
    remedy = "" if revoked else " Running the same study again completes it."
    concerned = {
        "Revoked during the study: {}. What they had sent is in the model, and only a new study removes it.": revoked,
        "No report came from {}." + remedy: unreported,
        "The scores of {} stay at the site, in its own report.": [s for s, sent in scores.items() if not sent.scores],
        "The confusion counts of {} stay at the site, under the rule fewest_utterances. The scores are whole.": [
            site for site, sent in scores.items() if any(not score.confusion for score in sent.scores)
        ],
        "Some takes of {} stayed out of the sums, under the rule fewest_utterances. A simulation uses them all.": [
            site.name for site in sites if site.withholds
        ],
    }
    return (text.format(", ".join(names)) for text, names in concerned.items() if names)


def _save_shared_model(
    study: Study, workspace: Workspace, joint: Mapping[Place, Sequence[Training]], facts: dict[str, Any]
) -> None:
    """The general model alone, of the federated branches. So the sites' fused scores are not its scores."""
    place = next((place for place in joint if place.fold == REFIT), next(iter(joint)))
    trainings = [replace(training, sites=False) for training in joint[place]]
    holder = Client(GENERAL, {(place.seed, place.fold): Holding((), (), ())}, workspace)
    provenance = {"protocol": facts["protocol"], "scores": [], "privacy": facts["privacy"]}
    provenance["seen"] = {"refit": place.fold == REFIT, "held_out": "known to the sites"}
    save_model(study.output_dir.expanduser() / "model", Finished(study, {place: trainings}, [holder]), provenance)
