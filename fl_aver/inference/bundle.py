"""A run's `model/` folder: model.json, and the safetensors files that it names."""

from typing import Annotated, Any

from fl_aver.branches.branch import Branch
from fl_aver.settings import pluggable, settings
from fl_aver.training.decision import Fusion, Voting

FORMAT = 1
MANIFEST = "model.json"


@settings
class SavedBranch:
    branch: Annotated[Branch, pluggable(Branch)]
    # The front end's frozen network, if it has one.
    encoder: str | None
    # By client, the files that make up its network. Later files' tensors replace earlier ones'. A client is absent
    # if it had nothing to train this branch on.
    weights: dict[str, tuple[str, ...]]


@settings
class Bundle:
    format: int = FORMAT
    classes: tuple[str, ...]
    clients: tuple[str, ...]
    branches: dict[str, SavedBranch]
    voting: Voting
    fusion: Annotated[Fusion, pluggable(Fusion)]
    # For the model card: the arm, seed and fold, and the run's protocol, scores and privacy.
    provenance: dict[str, Any]
