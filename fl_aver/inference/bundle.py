"""A model folder: model.json, and the files that it names. A run's holds safetensors, and an export's ONNX graphs."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal, Protocol, Self, runtime_checkable

from pydantic import Field, ValidationError

from fl_aver.branches.branch import Branch
from fl_aver.branches.joined import Joined
from fl_aver.branches.linear import LinearBranch
from fl_aver.errors import UserError, suggestion
from fl_aver.features.front_end import FrontEnd
from fl_aver.inference.presence import Check
from fl_aver.settings import Positive, pluggable, settings
from fl_aver.training.decision import Fusion, Voting

FORMAT = 2
MANIFEST = "model.json"
# Stands among the clients for the model that suits people from none of the sites.
GENERAL = "general"
# Where a run folder and an export keep their models, in order of preference.
SUBFOLDERS = ("model", "int8", "float")

# A bare name, so that model.json cannot point outside its folder.
FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


@runtime_checkable
class HasAssets(Protocol):
    """A front end whose `cut` reads files, such as a vocabulary. The model folder keeps a copy of each."""

    def assets(self) -> dict[str, Path]: ...

    def with_assets(self, assets: Mapping[str, Path]) -> FrontEnd: ...


@settings
class SavedBranch:
    branch: Annotated[Branch, pluggable(Branch)]
    # The front end's frozen network, if it has one.
    encoder: FileName | None
    # By client, the files that make up its network. Later files' tensors replace earlier ones'. A client is absent
    # if it had nothing to train this branch on.
    weights: dict[str, Annotated[tuple[FileName, ...], Field(min_length=1)]]
    # By client, the classes that this branch may give it, if not all: those that it uses and its network has seen.
    classes: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    # In an export, by client: the mean scores of the training data, against which a person is enrolled.
    typical: dict[str, tuple[float, ...]] = Field(default_factory=dict)
    # The key under which the study cached this branch's features, so that they need not be made again.
    features: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")] | None = None
    # What a recording must have, or else this branch gives no signal.
    needs: tuple[Check, ...] = ()
    # The copy of each of the front end's assets.
    assets: dict[str, FileName] = Field(default_factory=dict)

    @property
    def familiar(self) -> float | None:
        """The greatest usual distance of an input. If it is set, each row from the network ends with its own."""
        return self.branch.familiar if isinstance(self.branch, LinearBranch) and not self.branch.descends else None


@settings
class Bundle:
    format: int = FORMAT
    engine: Literal["torch", "onnx"] = "torch"
    classes: Annotated[tuple[str, ...], Field(min_length=1)]
    clients: Annotated[tuple[str, ...], Field(min_length=1)]
    branches: Annotated[dict[FileName, SavedBranch], Field(min_length=1)]
    voting: Voting
    fusion: Annotated[Fusion, pluggable(Fusion)]
    # By client, for each modality and for `fused`: what makes confidence match accuracy. Absent if it is not known.
    temperatures: dict[str, dict[str, Positive]] = Field(default_factory=dict)
    # For the model card: the arm, seed and fold, and the run's protocol, scores and privacy.
    provenance: dict[str, Any]
    # Of the files that hold no checksum of their own.
    checksums: dict[FileName, str] = Field(default_factory=dict)

    @property
    def personal(self) -> bool:
        """Whether it matters which client's model is used."""
        parts = [by_client for saved in self.branches.values() for by_client in (saved.weights, saved.classes)]
        return len({tuple(part.get(name) for part in parts) for name in self.clients}) > 1

    @property
    def synthetic(self) -> bool:
        """Whether it was trained on made-up voices and faces."""
        return bool(self.provenance.get("protocol", {}).get("synthetic"))

    @property
    def default_client(self) -> str:
        """The first of those that have the most branches. No score chooses it."""
        return max(self.clients, key=lambda name: sum(name in saved.weights for saved in self.branches.values()))

    @property
    def fuses_hidden(self) -> bool:
        """If so, each row from a modality's network holds its scores and then its last hidden layer."""
        return any(isinstance(s.branch, Joined) and s.branch.reads == "hidden" for s in self.branches.values())

    def verified(self, path: Path) -> bytes:
        if not path.is_file() or checksum(content := path.read_bytes()) != self.checksums.get(path.name):
            raise DamagedModel(path, "is missing or has changed")
        return content

    def front_end(self, saved: SavedBranch, folder: Path) -> FrontEnd:
        front_end = saved.branch.front_end()
        if not isinstance(front_end, HasAssets):
            return front_end
        copies = {name: folder.absolute() / file for name, file in saved.assets.items()}
        for copy in copies.values():
            self.verified(copy)
        return front_end.with_assets(copies)

    def known(self, client: str) -> str:
        if client not in self.clients:
            raise UserError(f"This model has no client '{client}'. {suggestion(client, self.clients)}")
        return client

    def only(self, client: str) -> Self:
        """Without the other clients' names and weights."""
        self.known(client)
        branches = {
            name: replace(saved, weights=_of(client, saved.weights), classes=_of(client, saved.classes))
            for name, saved in self.branches.items()
        }
        provenance, temperatures = dict(self.provenance), _of(client, self.temperatures)
        if seen := provenance.get("seen"):
            provenance["seen"] = seen | {"clients": _of(client, seen.get("clients", {}))}
        return replace(self, clients=(client,), branches=branches, temperatures=temperatures, provenance=provenance)


def _of[T](client: str, by_client: Mapping[str, T]) -> dict[str, T]:
    return {client: by_client[client]} if client in by_client else {}


class DamagedModel(UserError):
    def __init__(self, path: Path, why: str) -> None:
        super().__init__(f"The model is damaged: {path} {why}. Copy it again, or repeat the run or the export.")


def checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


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
