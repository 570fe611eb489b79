"""The part of a study's settings that the coordinator decides and every site receives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from fl_aver.corpus.names import EMOTIONS, spellings
from fl_aver.corpus.partitions import Speakers
from fl_aver.errors import UserError
from fl_aver.hashing import digest
from fl_aver.settings import plain, settings
from fl_aver.study.conditions import Conditions
from fl_aver.study.config import Study

# Every message carries the terms in this record, so a site that has just restarted can answer any of them.
TERMS_RECORD = "terms"
# What the coordinator asks a site outside any training.
ENROL, CONCLUDE, DISMISS = "query.enrol", "query.conclude", "query.dismiss"

# Each machine's own. A site never takes these from the coordinator.
LOCAL_KEYS = (
    *("dataset", "partition", "conditions", "runtime", "device", "embeddings", "membership", "tensorboard"),
    *("output_dir", "cache_dir", "cache_limit_gb"),
)


@settings
class Terms:
    study: dict[str, Any]
    # None while the coordinator is still asking which emotions the sites hold.
    classes: tuple[str, ...] | None

    @property
    def key(self) -> str:
        """A study that is restarted with more patience is still the same study."""
        federation = self.study["federation"] | {"timeout": 0, "patience": 0}
        return digest(self.study | {"federation": federation}, self.classes)


def for_sites(study: Study, sites: Sequence[str]) -> Study:
    """What becomes of a simulation's settings when real sites hold the data."""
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


def terms_of(study: Study, classes: tuple[str, ...] | None) -> Terms:
    return Terms(study={key: value for key, value in plain(study).items() if key not in LOCAL_KEYS}, classes=classes)


def study_under(terms: Terms, own: Study) -> Study:
    local = {key: getattr(own, key) for key in LOCAL_KEYS}
    if terms.study["privacy"].get("unit") == "speaker":
        # That unit refuses a partition that may spread speakers, though a site is one client and spreads none.
        local["partition"] = Speakers()
    return Study(**terms.study | local)


def fold_count(study: Study) -> int:
    return study.split.folds or 1
