"""The settings of a study, checked before any work."""

from dataclasses import replace
from operator import not_
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import Field

from fl_aver.branches.branch import Branch
from fl_aver.corpus.partitions import Partition
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.splits import Split
from fl_aver.corpus.utterance import MODALITIES, Modality
from fl_aver.errors import UserError
from fl_aver.federation.config import Federation
from fl_aver.federation.privacy import Privacy
from fl_aver.federation.runtime import Runtime
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.settings import Count, Positive, Whole, pluggable, settings
from fl_aver.study.conditions import Conditions
from fl_aver.training.decision import Fusion, Voting
from fl_aver.training.plan import Personalisation, Stopping

Arm = Literal["local", "federated", "centralized", "others"]
ARMS: tuple[Arm, ...] = get_args(Arm)


@settings
class Study:
    dataset: Annotated[Corpus, pluggable(Corpus)]
    split: Annotated[Split, pluggable(Split)]
    partition: Annotated[Partition, pluggable(Partition)]
    audio: Annotated[Branch, pluggable(Branch)] | None = None
    video: Annotated[Branch, pluggable(Branch)] | None = None
    text: Annotated[Branch, pluggable(Branch)] | None = None
    fusion: Annotated[Fusion, pluggable(Fusion)] = Fusion()
    voting: Voting = "mean"
    federation: Federation = Federation()
    strategy: Annotated[Strategy, pluggable(Strategy)] = Strategy()
    privacy: Annotated[Privacy, pluggable(Privacy)] = Privacy()
    stopping: Stopping = Stopping()
    personalisation: Personalisation = Personalisation()
    conditions: Conditions = Conditions()
    arms: Annotated[tuple[Arm, ...], Field(min_length=1)] = ("local", "federated", "centralized")
    refit: bool = False
    # A saved model to start from. Its digest is filled in once it is read, and is all that sites are told of its place.
    init: Annotated[Path | None, Field(exclude_if=not_)] = None
    init_digest: Annotated[Whole | None, Field(exclude_if=not_)] = None
    seeds: Annotated[tuple[Annotated[int, Field(ge=0, lt=2**63)], ...], Field(min_length=1)] = (0,)
    runtime: Annotated[Runtime, pluggable(Runtime)] = Runtime()
    device: Literal["auto", "cpu", "cuda"] = "auto"
    threads: Count = 1
    embeddings: bool = False
    membership: bool = False
    tensorboard: bool = False
    output_dir: Path
    cache_dir: Path
    cache_limit_gb: Positive = 50.0

    def __post_init__(self) -> None:
        if not self.branches:
            raise UserError("audio, video and text are all none. Choose a branch for at least one of them.")
        for modality, branch in self.branches.items():
            if (reads := branch.front_end().modality) != modality:
                raise UserError(f"The {modality} branch reads {reads}. Choose it with {reads}=... instead.")
        if len(self.branches) > 1 and not any(getattr(self.fusion.weights, name) for name in self.branches):
            raise UserError(f"fusion.weights is zero for {' and '.join(self.branches)}. Make one of them positive.")
        for name, values in (("arms", self.arms), ("seeds", self.seeds)):
            if len(set(values)) < len(values):
                raise UserError(f"{name} names a value twice. List each once.")
        if self.stopping.needs_validation and not self.split.validation:
            raise UserError("The stopping settings need validation data. Raise split.validation above 0.")
        if type(self.strategy) is not Strategy and not any(branch.descends for branch in self.branches.values()):
            raise UserError(
                "A strategy acts on rounds of gradient descent, and these heads are solved in closed form. "
                "Use experiment=best_descent, or strategy=fedavg."
            )
        if "others" in self.arms and not any(branch.federates for branch in self.branches.values()):
            raise UserError("The arm 'others' needs a branch that is federated. Leave it out, or federate a branch.")
        self.privacy.check(self)

    @property
    def refit_split(self) -> Split:
        """The refit keeps validation data back only if a stopping rule needs it."""
        return self.split if self.stopping.needs_validation else replace(self.split, validation=0)

    @property
    def branches(self) -> dict[Modality, Branch]:
        return {modality: branch for modality in MODALITIES if (branch := getattr(self, modality))}
