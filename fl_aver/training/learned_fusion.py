"""`fusion=middle` and `fusion=early`: a trained network decides, and late fusion is shown beside it."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import numpy as np

from fl_aver.branches.branch import Branch
from fl_aver.branches.joined import Joined
from fl_aver.corpus.utterance import Modality
from fl_aver.settings import Count, NonNegative, Positive, Share, settings
from fl_aver.training.decision import Fusion, FusionName


@settings
class LearnedFusion(Fusion):
    name: ClassVar[FusionName]

    # Other fusions to train and report, which do not decide.
    beside: tuple[FusionName, ...] = ()
    middle_width: Count = 512
    early_width: Count = 2048
    hidden: Count = 128
    modality_dropout: Share = 0.3
    lr: Positive = 1e-3
    batch_size: Count = 32
    optimizer: Literal["adam", "nadam", "sgd"] = "nadam"
    weight_decay: NonNegative = 0.01

    def branches(self, parts: Mapping[Modality, Branch]) -> dict[FusionName, Branch]:
        if len(parts) < 2:
            return {}
        return {
            name: Joined(
                modalities=tuple(parts),
                reads="hidden" if name == "middle" else "windows",
                width=self.middle_width if name == "middle" else self.early_width,
                hidden=self.hidden,
                modality_dropout=self.modality_dropout,
                # A fusion network that read a private branch would carry some of it out.
                shared=all(part.federates for part in parts.values()),
                lr=self.lr,
                batch_size=self.batch_size,
                optimizer=self.optimizer,
                weight_decay=self.weight_decay,
            )
            for name in (self.name, *self.beside)
        }

    def fuse(self, voted: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Late fusion stands in where the network has no answer."""
        late = self.late(voted)
        if self.name not in voted:
            return {"fused": late}
        return {"late": late, "fused": np.where(np.isnan(voted[self.name]), late, voted[self.name])}


@settings
class Middle(LearnedFusion):
    name: ClassVar[FusionName] = "middle"


@settings
class Early(LearnedFusion):
    name: ClassVar[FusionName] = "early"
