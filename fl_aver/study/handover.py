"""Copies a study's model out of the cache, into a folder that stands on its own."""

import shutil
from pathlib import Path
from typing import Any

from fl_aver.features.media import FileRecording
from fl_aver.files import write_json
from fl_aver.hashing import random_stream
from fl_aver.inference.bundle import MANIFEST, Bundle, HasAssets, SavedBranch, checksum
from fl_aver.inference.presence import needs_of
from fl_aver.settings import plain
from fl_aver.study.output import begin_writing
from fl_aver.study.tables import Finished
from fl_aver.tensors import load_tensors, save_tensors
from fl_aver.training.client import Client
from fl_aver.training.plan import Training

_SAMPLED_TAKES = 32


def save_model(folder: Path, finished: Finished, provenance: dict[str, Any]) -> None:
    place = finished.showcase
    holders = {client.name: finished.model_holder(place, client) for client in finished.present(place)}
    trainings = finished.trainings[place]
    begin_writing(folder.parent)
    folder.mkdir(exist_ok=True)
    # Whatever else is there, such as an export, is the user's.
    for earlier in (folder / MANIFEST, *(path for t in trainings for path in folder.glob(f"{t.name}-*.safetensors"))):
        earlier.unlink(missing_ok=True)
    synthetic = bool(provenance.get("protocol", {}).get("synthetic"))
    branches: dict[str, SavedBranch] = {
        training.name: _save_branch(folder, training, holders, synthetic) for training in trainings
    }
    assets = [name for saved in branches.values() for name in saved.assets.values()]
    bundle = Bundle(
        classes=trainings[0].classes,
        clients=tuple(holders),
        branches=branches,
        voting=finished.study.voting,
        fusion=finished.study.fusion,
        provenance=place._asdict() | provenance,
        checksums={name: checksum((folder / name).read_bytes()) for name in assets},
    )
    write_json(folder / MANIFEST, plain(bundle))


def _save_branch(folder: Path, training: Training, holders: dict[str, Client], synthetic: bool) -> SavedBranch:
    copies: dict[Path, str] = {}

    def copied(source: Path, name: str = "") -> str:
        if source not in copies:
            copies[source] = f"{training.name}-{name or len(copies)}.safetensors"
            # Through the checksum, so that a damaged cache never becomes a damaged model.
            save_tensors(folder / copies[source], load_tensors(source)[0])
        return copies[source]

    files = {name: tuple(map(copied, holder.model_files(training))) for name, holder in holders.items()}
    weights = {name: paths for name, paths in files.items() if paths}
    if training.sources:
        return SavedBranch(branch=training.branch, encoder=None, weights=weights)
    features = next(iter(holders.values())).features(training)
    front_end = features.front_end
    assets = front_end.assets() if isinstance(front_end, HasAssets) else {}
    return SavedBranch(
        branch=training.branch,
        encoder=copied(features.encoder_file, "encoder") if features.encoder_file.exists() else None,
        weights=weights,
        needs=needs_of(front_end, _sampled_takes(training, holders), synthetic),
        assets={name: shutil.copyfile(path, folder / f"{training.name}-{name}").name for name, path in assets.items()},
    )


def _sampled_takes(training: Training, holders: dict[str, Client]) -> list[FileRecording]:
    """Some of the takes that this branch was trained on."""
    distinct = {holder.name: holder for holder in holders.values()}.values()
    takes = [(holder, take) for holder in distinct for take in holder.holding(training).train]
    sample = [takes[index] for index in random_stream("sampled takes").permutation(len(takes))[:_SAMPLED_TAKES]]
    return [FileRecording.of(take) for holder, take in sample if len(holder.features(training).windows(take))]
