"""What becomes of a simulation's settings when real sites hold the data."""

from collections.abc import Sequence
from dataclasses import replace

from fl_aver.corpus.names import EMOTIONS, natural, spellings
from fl_aver.errors import UserError, suggestion
from fl_aver.study.conditions import Conditions
from fl_aver.study.config import Study


def chosen_sites(members: Sequence[str], wanted: Sequence[str]) -> list[str]:
    if not members:
        raise UserError("The federation has no sites. Invite one with: fl-aver server invite NAME")
    for site in wanted:
        if site not in members:
            raise UserError(f"No site is called '{site}'. {suggestion(site, members)}")
    return sorted(set(wanted or members), key=natural)


def for_sites(study: Study, sites: Sequence[str]) -> Study:
    if study.split.test_speakers or study.dataset.speakers:
        raise UserError("A coordinator knows no speakers' names. Use split.test or split.folds to hold speakers out.")
    if study.conditions != Conditions():
        raise UserError("conditions.* simulates faults, and real sites bring their own. Leave it out.")
    if not (arms := tuple(arm for arm in study.arms if arm != "centralized")):
        raise UserError("Real sites pool nothing, so there is no centralized arm. Use arms=[local,federated].")
    return replace(study, arms=arms, federation=replace(study.federation, clients=len(sites)))


def proposed_classes(study: Study) -> tuple[str, ...] | None:
    """None leaves the classes to be the standard emotions that the sites hold."""
    if study.dataset.emotions is None:
        return None
    return tuple(sorted(set(spellings(study.dataset.emotions, EMOTIONS).values())))
