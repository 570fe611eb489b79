"""Copies a study's model out of the cache, into a folder that stands on its own."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from fl_aver.code_version import code_version
from fl_aver.corpus.utterance import Utterance
from fl_aver.features.cache import FeatureCache
from fl_aver.files import write_json
from fl_aver.hashing import digest, random_stream
from fl_aver.inference.bundle import MANIFEST, Bundle, HasAssets, SavedBranch, checksum
from fl_aver.inference.presence import Check, needs_of
from fl_aver.settings import plain
from fl_aver.study.finished import Finished
from fl_aver.study.output import begin_writing
from fl_aver.tensors import DamagedFile, load_tensors, save_tensors
from fl_aver.training.plan import Training

_SAMPLED_TAKES = 32


def save_model(folder: Path, finished: Finished, provenance: dict[str, Any]) -> None:
    place = finished.showcase
    trainings = finished.trainings[place]
    begin_writing(folder.parent)
    folder.mkdir(exist_ok=True)
    # Whatever else is there, such as an export, is the user's.
    for earlier in (folder / MANIFEST, *(path for t in trainings for path in folder.glob(f"{t.name}-*.safetensors"))):
        earlier.unlink(missing_ok=True)
    synthetic = bool(provenance.get("protocol", {}).get("synthetic"))
    branches: dict[str, SavedBranch] = {
        training.name: _save_branch(folder, finished, training, synthetic) for training in trainings
    }
    assets = [name for saved in branches.values() for name in saved.assets.values()]
    bundle = Bundle(
        classes=trainings[0].classes,
        clients=tuple(client.name for client in finished.present(place)),
        branches=branches,
        voting=finished.study.voting,
        fusion=finished.study.fusion,
        provenance=place._asdict() | provenance,
        checksums={name: checksum((folder / name).read_bytes()) for name in assets},
    )
    write_json(folder / MANIFEST, plain(bundle))


def _save_branch(folder: Path, finished: Finished, training: Training, synthetic: bool) -> SavedBranch:
    place = finished.showcase
    clients = finished.present(place)
    copies: dict[Path, str] = {}

    def copied(source: Path, name: str = "") -> str:
        if source not in copies:
            copies[source] = f"{training.name}-{name or len(copies)}.safetensors"
            # Through the checksum, so that a damaged cache never becomes a damaged model.
            save_tensors(folder / copies[source], load_tensors(source)[0])
        return copies[source]

    files = {client.name: tuple(map(copied, finished.model_files(place, client, training))) for client in clients}
    weights = {name: paths for name, paths in files.items() if paths}
    if training.sources:
        return SavedBranch(branch=training.branch, encoder=None, weights=weights)
    features = clients[0].features(training)
    front_end = features.front_end
    assets = front_end.assets() if isinstance(front_end, HasAssets) else {}
    return SavedBranch(
        branch=training.branch,
        encoder=copied(features.encoder_file, "encoder") if features.encoder_file.exists() else None,
        weights=weights,
        needs=_needs(features, [u for client in clients for u in client.holding(training).train], synthetic),
        assets={name: shutil.copyfile(path, folder / f"{training.name}-{name}").name for name, path in assets.items()},
    )


def _needs(features: FeatureCache, trained_on: Sequence[Utterance], synthetic: bool) -> tuple[Check, ...]:
    """Found by decoding a sample of the takes again. That outlasts a small training, so the answer is cached."""
    takes = sorted(trained_on, key=lambda take: take.id)
    drawn = [takes[index] for index in random_stream("sampled takes").permutation(len(takes))[:_SAMPLED_TAKES]]
    sample = [take for take in drawn if len(features.windows(take))]
    key = digest([dict(take.content) for take in sample], synthetic, code_version(needs_of.__module__))
    path = features.folder / f"needs-{key}.safetensors"
    with suppress(DamagedFile):
        return tuple(load_tensors(path)[1]["needs"])
    from fl_aver.features.media import FileRecording  # Loads PyAV, which a cached study can do without.

    needs = needs_of(features.front_end, [FileRecording.of(take) for take in sample], synthetic)
    save_tensors(path, {}, {"needs": needs})
    return needs
