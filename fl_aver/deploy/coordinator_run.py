"""The coordinator's run folder: the shared model, and a report made from the sites' counts."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import pandas as pd
from pydantic import AfterValidator

from fl_aver.api import REPORT
from fl_aver.corpus.utterance import Holding
from fl_aver.deploy.terms import fold_count
from fl_aver.federation.transport.protocol import printable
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
from fl_aver.study.tables import rounds_table
from fl_aver.training.client import Client, Workspace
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
    branches: tuple[str, ...] = ()


def write_coordinator_run(
    study: Study,
    workspace: Workspace,
    config: dict[str, Any],
    facts: dict[str, Any],
    trainings: Mapping[Place, Sequence[Training]],
    sites: Sequence[Enrolment],
    counts: Sequence[dict[str, Any]],
    unreported: Sequence[str],
) -> Run:
    folder = study.output_dir.expanduser()
    caveats = list(dict.fromkeys(caveat for site in sites for caveat in site.caveats))
    if unreported:
        caveats.append(f"No report came from {', '.join(unreported)}. Running the same study again completes it.")
    if withheld := [site.name for site in sites if site.name not in {*unreported, *(row["client"] for row in counts)}]:
        caveats.append(f"The scores of {', '.join(withheld)} stay at the site, in its own report.")
    protocol = {
        "corpus": " and ".join(dict.fromkeys(site.corpus for site in sites)),
        "synthetic": any(site.synthetic for site in sites),
        "caveats": caveats,
        "classes": list(next(iter(trainings.values()))[0].classes),
        "split": study.split.title,
        "partition": "real sites, each tested on its own recordings",
        "clients": len(sites),
        "folds": fold_count(study),
        "seeds": list(study.seeds),
        "voting": study.voting,
    }
    facts = {"protocol": protocol, **facts}
    joint = {place: kept for place, found in trainings.items() if (kept := [t for t in found if t.joint_key])}
    rounds = rounds_table(
        (place, training.name, TrainingStore(workspace.cache_dir, str(training.joint_key)))
        for place, found in joint.items()
        for training in found
    )
    if missed := sorted(set(rounds.loc[rounds["left_out"].astype(bool), "client"])):
        caveats.append(f"Some rounds went on without {', '.join(missed)}; rounds.csv says which.")
    if joint and not study.personalisation.private:
        _save_shared_model(study, workspace, joint, facts)
    else:
        console.print("No whole network is shared in this study, so only the sites have a model.")
    run = write_run(folder, config, facts, Tables(rounds=rounds, counts=pd.DataFrame(counts)))
    write_report([run], folder / REPORT)
    return run


def _save_shared_model(
    study: Study, workspace: Workspace, joint: Mapping[Place, Sequence[Training]], facts: dict[str, Any]
) -> None:
    """It holds the federated branches alone, so the sites' fused scores are not its scores."""
    place = next(iter(joint))
    holder = Client("global", {(place.seed, place.fold): Holding((), (), ())}, workspace)
    for training in (training for training in joint[place] if not training.sources):
        features = holder.features(training)
        if not features.encoder_file.exists():
            features.store_encoder()
    provenance = {"protocol": facts["protocol"], "scores": [], "privacy": facts["privacy"]}
    save_model(study.output_dir.expanduser() / "model", Finished(study, joint, [holder]), provenance)
