"""The client of a real site: its own split, and which of its takes may go into a sum."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from fl_aver.corpus.holdings import REFIT, site_folds
from fl_aver.corpus.utterance import SUBSETS, Holding, Subset, Utterance
from fl_aver.deploy.rules import Declined
from fl_aver.deploy.take_groups import TakeGroups, take_key
from fl_aver.deploy.terms import Slot, fold_count, slot_of
from fl_aver.federation.job import Federation, Job
from fl_aver.files import write_json
from fl_aver.hashing import digest
from fl_aver.settings import plain
from fl_aver.study.config import Study
from fl_aver.training.client import Client
from fl_aver.training.examples import Examples
from fl_aver.training.plan import Training
from fl_aver.training.store import TrainingStore

# By seed and fold.
Holdings = Mapping[tuple[int, int], Holding]
_SUMMED: tuple[Subset, ...] = ("train", "validation")


@dataclass(frozen=True)
class SiteClient(Client):
    secret: str = ""
    # The ids of the takes that stay out of a training's sums. The site's own models still learn from them.
    withheld: Mapping[Slot, Sequence[str]] = field(default_factory=dict)
    # Under differential privacy: by seed and fold, a key that takes the place of the data in a fingerprint.
    stand_ins: Mapping[tuple[int, int], str] = field(default_factory=dict)

    def fingerprint(self, training: Training) -> str:
        """Keyed, so that nobody can test a guess at the site's recordings against it."""
        if stand_in := self.stand_ins.get((training.seed, training.fold)):
            return digest(self.secret, stand_in, Client(self.name, {}, self.workspace).fingerprint(training))
        return digest(self.secret, super().fingerprint(training), self.withheld.get(slot_of(training), []))

    def store(self, training: Training) -> TrainingStore:
        """The coordinator chooses joint keys, and must not be able to name a model that the site trains alone."""
        store = super().store(training)
        if training.joint_key:
            return store
        key = digest(self.secret, store.folder.name, super().fingerprint(training))
        return TrainingStore(self.workspace.cache_dir, key)

    def shared_examples(self, training: Training, subset: Subset) -> Examples:
        return self.examples_of(training, self._not_withheld(training, subset), with_copies=subset == "train")

    def shares(self, training: Training, subset: Subset) -> bool:
        return bool(self._readable(training, self._not_withheld(training, subset)))

    def held_to(self, groups: TakeGroups, trainings: Sequence[Training]) -> SiteClient:
        def turn(training: Training) -> tuple[bool, int]:
            """The refit costs a fold no takes, and a take without a face costs no other its place."""
            return training.fold == REFIT, len(self._readable(training, self.holding(training).utterances))

        withheld: dict[Slot, list[str]] = {}
        for training in sorted(trainings, key=turn):
            for subset in _SUMMED:
                takes = self._readable(training, self.holding(training).subset(subset))
                if left := {take.id for take in takes} - {take.id for take in groups.summable(takes, subset)}:
                    withheld.setdefault(slot_of(training), []).extend(sorted(left))
        return replace(self, withheld=withheld)

    def _not_withheld(self, training: Training, subset: Subset) -> list[Utterance]:
        withheld = set(self.withheld.get(slot_of(training), ()))
        return [take for take in self.holding(training).subset(subset) if take.id not in withheld]

    def _readable(self, training: Training, takes: Sequence[Utterance]) -> list[Utterance]:
        caches = [self.features(source) for source in training.sources or [training]]
        return [take for take in takes if any(len(cache.windows(take)) for cache in caches)]


def own_holdings(study: Study, takes: Sequence[Utterance]) -> Holdings:
    holdings: dict[tuple[int, int], Holding] = {}
    for seed in study.seeds:
        if len(folds := site_folds(study.dataset, takes, study.split, seed)) != fold_count(study):
            raise Declined("The split gives this site another number of folds than split.folds.")
        holdings |= {(seed, fold): holding for fold, holding in enumerate(folds)}
    if study.refit:
        seed = study.seeds[0]
        (holdings[seed, REFIT],) = site_folds(study.dataset, takes, study.refit_split, seed, refit=True)
    return holdings


def stand_ins(study: Study, jobs: Sequence[Job]) -> dict[tuple[int, int], str]:
    """By seed and fold, a key of all that decides its federated models, less the recordings."""
    joint: dict[tuple[int, int], list[object]] = {(job.training.seed, job.training.fold): [] for job in jobs}
    for job in (job for job in jobs if job.joint):
        joint[job.training.seed, job.training.fold].append(plain(replace(job, federation=Federation())))
    return {place: digest(place, plain(study)["split"], found) for place, found in joint.items()}


def pin(holding: Holding, file: Path) -> None:
    """A site under differential privacy cannot say that its recordings have changed. So it keeps its first split."""
    if holding.train and not file.exists():
        write_json(file, {subset: list(map(take_key, holding.subset(subset))) for subset in SUBSETS})


def pinned(takes: Sequence[Utterance], file: Path) -> Holding:
    keys = {subset: set(found) for subset, found in json.loads(file.read_bytes()).items()}
    ordered = sorted(takes, key=lambda take: take.id)
    return Holding(*(tuple(take for take in ordered if take_key(take) in keys[subset]) for subset in SUBSETS))
