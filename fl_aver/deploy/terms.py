"""The part of a study that the coordinator decides and every site receives, and the jobs that follow from it."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any

from fl_aver.corpus.labels import standard_emotion
from fl_aver.corpus.names import EMOTIONS, spellings
from fl_aver.corpus.partitions import Speakers
from fl_aver.errors import UserError
from fl_aver.federation.privacy import Privacy
from fl_aver.federation.protection.minimum import OPT_IN
from fl_aver.federation.protection.secure import FEWEST_CLIENTS, SecureAggregation
from fl_aver.hashing import digest
from fl_aver.settings import plain, settings
from fl_aver.study.conditions import Conditions
from fl_aver.study.config import Study
from fl_aver.study.jobs import Plan, jobs_at, plan_jobs, plan_refit
from fl_aver.training.plan import Training

# Every message carries the terms in this record, so a site that has just restarted can answer any of them.
TERMS_RECORD = "terms"
# What the coordinator asks a site outside any training.
ENROL, CONCLUDE, DISMISS = "query.enrol", "query.conclude", "query.dismiss"

# Each machine's own. A site never takes these from the coordinator.
LOCAL_KEYS = (
    *("dataset", "partition", "conditions", "runtime", "device", "embeddings", "membership", "tensorboard"),
    *("output_dir", "cache_dir", "cache_limit_gb", "init"),
)

UNMASKED = f"For an unmasked study add privacy=none. Each site must then opt in, with {OPT_IN}."

# A training's seed, fold and branch.
Slot = tuple[int, int, str]


def slot_of(training: Training) -> Slot:
    return training.seed, training.fold, training.name


@settings
class Terms:
    study: dict[str, Any]
    # None while the coordinator is still asking which emotions the sites hold.
    classes: tuple[str, ...] | None
    encoders: dict[str, str | None] = field(default_factory=dict)
    # The federated trainings that too few sites can share, and that each therefore does by itself.
    alone: tuple[Slot, ...] = ()

    @property
    def key(self) -> str:
        """A study that is restarted with more patience is still the same study."""
        federation = self.study["federation"] | {"timeout": 0, "patience": 0}
        return digest(plain(self) | {"study": self.study | {"federation": federation}})


def for_sites(study: Study, sites: Sequence[str], overrides: Sequence[str]) -> Study:
    """What becomes of a simulation's settings when real sites hold the data. `overrides` are those that made it."""
    if study.split.test_speakers or study.dataset.speakers:
        raise UserError("A coordinator knows no speakers' names. Use split.test or split.folds to hold speakers out.")
    if study.conditions != Conditions():
        raise UserError("conditions.* simulates faults, and real sites bring their own. Leave it out.")
    if "others" in study.arms:
        raise UserError(
            "The arm 'others' needs sums with and without each site, whose difference is that site's own statistics. "
            "Leave it out. A site that took no part can score the model with: fl-aver evaluate"
        )
    if not (arms := tuple(arm for arm in study.arms if arm != "centralized")):
        raise UserError("Real sites pool nothing, so there is no centralized arm. Use arms=[local,federated].")
    chose_privacy = any(override.lstrip("+").startswith("privacy") for override in overrides)
    by_default = type(study.privacy) is Privacy and not chose_privacy
    privacy = SecureAggregation() if by_default else study.privacy
    if isinstance(privacy, SecureAggregation) and len(sites) < FEWEST_CLIENTS:
        raise UserError(f"Secure aggregation needs {FEWEST_CLIENTS} sites, and this study has {len(sites)}. {UNMASKED}")
    # Two trainings may sum the same takes, and then a total that lacked one site would show that site's.
    complete = trainings_per_branch(study) > 1 and isinstance(privacy, SecureAggregation)
    federation = replace(study.federation, clients=len(sites), complete_statistics=complete)
    try:
        return replace(study, arms=arms, privacy=privacy, federation=federation)
    except UserError as error:
        if not by_default:
            raise
        raise UserError(f"Real studies use privacy=secagg by default. {error} {UNMASKED}") from error


def proposed_classes(study: Study) -> tuple[str, ...] | None:
    """None leaves the classes to be the standard emotions that the sites hold."""
    if study.dataset.emotions is None:
        return None
    return tuple(sorted(set(spellings(map(standard_emotion, study.dataset.emotions), EMOTIONS).values())))


def terms_of(study: Study, classes: tuple[str, ...] | None, alone: Sequence[Slot] = ()) -> Terms:
    shared = {key: value for key, value in plain(study).items() if key not in LOCAL_KEYS}
    return Terms(study=shared, classes=classes, encoders=encoder_digests(study), alone=tuple(alone))


def study_under(terms: Terms, own: Study) -> Study:
    # A site is one client whatever the partition, but privacy.unit=speaker refuses one that may spread speakers.
    local: dict[str, Any] = {key: getattr(own, key) for key in LOCAL_KEYS} | {"partition": Speakers()}
    return Study(**terms.study | local)


def plan_of(study: Study, classes: tuple[str, ...] | None, alone: Sequence[Slot] = ()) -> Plan:
    classes = classes or ()
    places = plan_jobs(study, classes, fold_count(study), sites=True) | plan_refit(study, classes, sites=True)
    return {
        place: jobs_at(study, classes, place, True, [name for *at, name in alone if at == [place.seed, place.fold]])
        for place in places
    }


def shared_modalities(study: Study) -> list[str]:
    """Those of which anything leaves a site. A fusion network reads them all."""
    if "federated" not in study.arms:
        return []
    fused = any(branch.federates for branch in study.fusion.branches(study.branches).values())
    return [name for name, branch in study.branches.items() if branch.federates or fused]


def encoder_digests(study: Study) -> dict[str, str | None]:
    """Sums of features mean something only if every site has the same pretrained weights."""
    shared = shared_modalities(study)
    return {name: branch.front_end().weights_digest() for name, branch in study.branches.items() if name in shared}


def fold_count(study: Study) -> int:
    return study.split.folds or 1


def trainings_per_branch(study: Study) -> int:
    """In one arm."""
    return len(study.seeds) * fold_count(study) + study.refit
