"""The arm `others`: how would the model do at a client that did not take part?"""

from collections.abc import Sequence
from dataclasses import replace

from fl_aver.errors import UserError
from fl_aver.study.config import Study
from fl_aver.study.jobs import Place, Plan, jobs_at
from fl_aver.study.preparation import Population
from fl_aver.training.client import Client
from fl_aver.training.plan import Personalisation


def plan_others(study: Study, population: Population) -> Plan:
    """A federation for each client in turn, of all but that client."""
    if "others" not in study.arms:
        return {}
    plan: Plan = {}
    for seed in study.seeds:
        for fold in range(population.folds):
            present = [client for client in population.clients if (seed, fold) in client.holdings]
            if len(present) < 2:
                raise UserError("The arm 'others' needs two clients or more. Leave it out of arms, or add a client.")
            for outsider in present:
                place = Place(seed, fold, "others", outsider.name)
                if theirs := _as_others_train(study, [client for client in present if client is not outsider], place):
                    plan[place] = jobs_at(theirs, population.classes, place, population.sites)
    return plan


def _as_others_train(study: Study, others: Sequence[Client], place: Place) -> Study | None:
    """An outsider gets only the branches that the others can train and share, with nothing personal in them."""
    train = [utterance for client in others for utterance in client.holdings[place.seed, place.fold].train]
    lacking = []
    for name, branch in study.branches.items():
        features = others[0].workspace.features(branch)
        if not branch.federates or not any(len(features.windows(utterance)) for utterance in train):
            lacking.append(name)
    if len(lacking) == len(study.branches):
        return None
    return replace(study, personalisation=Personalisation(), **dict.fromkeys(lacking))  # type: ignore[arg-type]
