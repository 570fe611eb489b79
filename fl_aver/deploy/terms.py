"""The part of a study's settings that the coordinator decides and every site receives."""

from typing import Any

from fl_aver.corpus.partitions import Speakers
from fl_aver.hashing import digest
from fl_aver.settings import plain, settings
from fl_aver.study.config import Study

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
