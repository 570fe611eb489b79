"""A model folder: model.json, and the files that it names. A run's holds safetensors, and an export's ONNX graphs."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from fl_aver.branches.branch import Branch
from fl_aver.errors import UserError
from fl_aver.inference.presence import Check
from fl_aver.settings import pluggable, settings
from fl_aver.training.decision import Fusion, Voting

FORMAT = 1
MANIFEST = "model.json"
# Where a run folder and an export keep their models, in order of preference.
SUBFOLDERS = ("model", "int8", "float")

# A bare name, so that model.json cannot point outside its folder.
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


@settings
class SavedBranch:
    branch: Annotated[Branch, pluggable(Branch)]
    # The front end's frozen network, if it has one.
    encoder: FileName | None
    # By client, the files that make up its network. Later files' tensors replace earlier ones'. A client is absent
    # if it had nothing to train this branch on.
    weights: dict[str, Annotated[tuple[FileName, ...], Field(min_length=1)]]
    # What a recording must have, or else this branch gives no signal.
    needs: tuple[Check, ...] = ()


@settings
class Bundle:
    format: int = FORMAT
    engine: Literal["torch", "onnx"] = "torch"
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    clients: Annotated[tuple[str, ...], Field(min_length=1)]
    branches: Annotated[dict[FileName, SavedBranch], Field(min_length=1)]
    voting: Voting
    fusion: Annotated[Fusion, pluggable(Fusion)]
    # For the model card: the arm, seed and fold, and the run's protocol, scores and privacy.
    provenance: dict[str, Any]
    # Of the files that hold no checksum of their own.
    checksums: dict[FileName, str] = Field(default_factory=dict)

    @property
    def personal(self) -> bool:
        """Whether it matters which client's model is used."""
        return len({tuple(saved.weights.get(name) for saved in self.branches.values()) for name in self.clients}) > 1

    @property
    def default_client(self) -> str:
        """The first of those that have the most branches. No score chooses it."""
        return max(self.clients, key=lambda name: sum(name in saved.weights for saved in self.branches.values()))


class DamagedModel(UserError):
    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"The model is damaged: {path} {why}. Copy it again, or repeat the run or the export.")


def model_folder(path: Path) -> Path:
    """`path` is a run folder, an export, a model folder in either, or its model.json."""
    if path.name == MANIFEST and path.is_file():
        return path.parent
    for folder in (path, *(path / name for name in SUBFOLDERS)):
        if (folder / MANIFEST).is_file():
            return folder
    raise UserError(
        f"No model in '{path}'. Give a finished run's folder, its model/ folder, or a folder from 'fl-aver export'."
    )


def read_bundle(folder: Path) -> Bundle:
    path = folder / MANIFEST
    try:
        fields = json.loads(path.read_bytes())
        if fields["format"] > FORMAT:
            raise UserError(
                f"{path} has format {fields['format']}, and this fl-aver reads up to {FORMAT}. Upgrade fl-aver."
            )
        return Bundle(**fields)
    except ValidationError as error:
        first = error.errors()[0]
        raise DamagedModel(path, f"has a bad {'.'.join(map(str, first['loc']))} ({first['msg']})") from error
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedModel(path, "is not the description of a model") from error
