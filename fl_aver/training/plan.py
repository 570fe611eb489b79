"""The description of one training: one branch, in one arm, for one seed and fold."""

from operator import not_
from typing import Annotated, Literal

from pydantic import Field

from fl_aver.branches.branch import Branch
from fl_aver.settings import Count, Share, Whole, pluggable, settings

Key = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]


@settings
class Stopping:
    """When a training ends before its last round, and when its learning rate drops. Validation data decides."""

    rule: Literal["epochs", "validation_loss", "accuracy"] = "epochs"
    patience: Count = 5
    accuracy: Share = 0.9
    plateau_patience: Count | None = None
    plateau_factor: Annotated[float, Field(gt=0, lt=1)] = 0.5

    @property
    def needs_validation(self) -> bool:
        return self.rule != "epochs" or self.plateau_patience is not None


@settings
class Personalisation:
    """What makes each client's copy of a federated model its own."""

    private: tuple[Literal["head", "normalisation"], ...] = ()
    finetune_epochs: Whole = 0

    @property
    def applies(self) -> bool:
        return bool(self.private or self.finetune_epochs)


@settings
class Training:
    name: Literal["audio", "video", "text", "middle", "early", "calibration"]
    branch: Annotated[Branch, pluggable(Branch)]
    classes: tuple[str, ...]
    seed: int
    fold: int
    rounds: Count
    local_epochs: Count
    threads: Count
    stopping: Stopping = Stopping()
    # The trainings whose inputs or networks a fusion network reads. They finish first, and are part of its key.
    sources: tuple[Training, ...] = ()
    # Whether each client is a site, with its own people and labels. Like `without`, it is written out only when set,
    # since a privacy ledger finds its accounts by these fields.
    sites: Annotated[bool, Field(exclude_if=not_)] = False
    # The client that takes no part, and is scored with what the others learn.
    without: Annotated[str, Field(exclude_if=not_)] = ""
    # The digest of the saved model that it starts from.
    init: Annotated[Whole | None, Field(exclude_if=not_)] = None
    # The rest is set in a federated training alone. The server derives its key from all that its members hold.
    joint_key: Key | None = None
    personalisation: Personalisation = Personalisation()


@settings
class Step:
    """A place in a training. Statistics stages come first, in round 0, and each has a `number` of its own."""

    number: Whole
    round: Whole = 0
    stage: str = ""
    lr_scale: float = 1.0
    # The step that the training will fall back to if it stops now, whose private tensors must therefore be kept.
    best: Whole = 0
    # The clients that are missing from the training's statistics.
    absent: tuple[str, ...] = ()
