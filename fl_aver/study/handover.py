"""Copies a study's model out of the cache, into a folder that stands on its own."""

import shutil
from pathlib import Path
from typing import Any

from fl_aver.features.media import FileRecording
from fl_aver.files import write_json
from fl_aver.inference.bundle import MANIFEST, Bundle, SavedBranch
from fl_aver.inference.presence import needs_of
from fl_aver.settings import plain
from fl_aver.study.tables import Finished
from fl_aver.tensors import load_tensors, save_tensors
from fl_aver.training.client import Client
from fl_aver.training.plan import Training

_SAMPLED_TAKES = 16


def save_model(folder: Path, finished: Finished, provenance: dict[str, Any]) -> None:
    place = finished.showcase
    holders = {client.name: finished.model_holder(place, client) for client in finished.present(place)}
    trainings = finished.trainings[place]
    if folder.exists():
        shutil.rmtree(folder)
    bundle = Bundle(
        classes=trainings[0].classes,
        clients=tuple(holders),
        branches={training.name: _save_branch(folder, training, holders) for training in trainings},
        voting=finished.study.voting,
        fusion=finished.study.fusion,
        provenance=place._asdict() | provenance,
    )
    write_json(folder / MANIFEST, plain(bundle))


def _save_branch(folder: Path, training: Training, holders: dict[str, Client]) -> SavedBranch:
    copies: dict[Path, str] = {}

    def copied(source: Path, name: str = "") -> str:
        if source not in copies:
            copies[source] = f"{training.name}-{name or len(copies)}.safetensors"
            # Through the checksum, so that a damaged cache never becomes a damaged model.
            save_tensors(folder / copies[source], load_tensors(source)[0])
        return copies[source]

    files = {name: tuple(map(copied, holder.model_files(training))) for name, holder in holders.items()}
    if training.sources:
        return SavedBranch(
            branch=training.branch, encoder=None, weights={n: paths for n, paths in files.items() if paths}
        )
    features = next(iter(holders.values())).features(training)
    return SavedBranch(
        branch=training.branch,
        encoder=copied(features.encoder_file, "encoder") if features.encoder_file.exists() else None,
        weights={name: paths for name, paths in files.items() if paths},
        needs=needs_of(features.front_end.modality, _sampled_takes(training, holders)),
    )


def _sampled_takes(training: Training, holders: dict[str, Client]) -> list[FileRecording]:
    """Some of the takes that this branch was trained on, spread over the clients."""
    distinct = {holder.name: holder for holder in holders.values()}.values()
    takes = [(holder, take) for holder in distinct for take in holder.holding(training).train]
    sample = takes[:: len(takes) // _SAMPLED_TAKES or 1]
    return [FileRecording.of(take) for holder, take in sample if len(holder.features(training).windows(take))]
