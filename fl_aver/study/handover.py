"""Copies a study's model out of the cache, into a folder that stands on its own."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import Any

from fl_aver.code_version import code_version
from fl_aver.corpus.holdings import REFIT
from fl_aver.corpus.utterance import NO_SPEAKER, Utterance
from fl_aver.features.cache import FeatureCache
from fl_aver.files import write_json
from fl_aver.hashing import digest, random_stream
from fl_aver.inference.bundle import GENERAL, MANIFEST, Bundle, HasAssets, SavedBranch, checksum
from fl_aver.inference.presence import Check, needs_of
from fl_aver.settings import plain
from fl_aver.study.finished import Finished
from fl_aver.study.jobs import Place
from fl_aver.study.output import begin_writing
from fl_aver.tensors import DamagedFile, load_tensors, save_tensors
from fl_aver.training.plan import Training

_SAMPLED_TAKES = 32


def save_model(folder: Path, finished: Finished, provenance: dict[str, Any]) -> None:
    place = finished.delivered
    trainings = finished.trainings[place]
    begin_writing(folder.parent)
    folder.mkdir(exist_ok=True)
    # Whatever else is there, such as an export, is the user's.
    for earlier in (folder / MANIFEST, *(path for t in trainings for path in folder.glob(f"{t.name}-*.safetensors"))):
        earlier.unlink(missing_ok=True)
    synthetic = bool(provenance.get("protocol", {}).get("synthetic"))
    names = [client.name for client in finished.present(place)]
    general = _general_name(names) if any(_has_general(place, training) for training in trainings) else None
    branches: dict[str, SavedBranch] = {
        training.name: _save_branch(folder, finished, training, general, synthetic) for training in trainings
    }
    # The first is the default, and a lone site's default is its own model.
    if general:
        names.insert(0 if len(names) > 1 else 1, general)
    assets = [name for saved in branches.values() for name in saved.assets.values()]
    temperatures = {c.name: found for c in finished.present(place) if (found := finished.temperatures(place, c))}
    if general and temperatures and place.arm == "centralized":
        temperatures[general] = next(iter(temperatures.values()))
    bundle = Bundle(
        classes=trainings[0].classes,
        clients=tuple(names),
        branches=branches,
        voting=finished.study.voting,
        fusion=finished.study.fusion,
        temperatures=temperatures,
        provenance=place._asdict() | {"seen": _seen(finished)} | provenance,
        checksums={name: checksum((folder / name).read_bytes()) for name in assets},
    )
    write_json(folder / MANIFEST, plain(bundle))


def _has_general(place: Place, training: Training) -> bool:
    """Whether sites share a whole network, which a stranger can use as it is."""
    shared = place.arm == "centralized" or (training.joint_key is not None and not training.personalisation.private)
    return training.sites and shared


def _general_name(sites: Sequence[str]) -> str:
    name = GENERAL
    while name in sites:
        name += "_"
    return name


def _seen(finished: Finished) -> dict[str, Any]:
    """What the model was trained on, as far as this machine holds it. The card names no person."""
    place = finished.delivered
    held = {c.name: c.holdings.get((place.seed, place.fold)) for c in finished.clients if c.name != place.without}
    holdings = {name: holding for name, holding in held.items() if holding}
    train = [u for holding in holdings.values() for u in holding.train]
    return {
        "refit": place.fold == REFIT,
        "utterances": len(train),
        "speakers": len({u.speaker for u in train} - {NO_SPEAKER}),
        "held_out": len({u.id for holding in holdings.values() for u in holding.validation + holding.test}),
        "clients": {name: len(holding.train) for name, holding in holdings.items()},
    }


def _save_branch(
    folder: Path, finished: Finished, training: Training, general: str | None, synthetic: bool
) -> SavedBranch:
    place = finished.delivered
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
    allowed = {client.name: finished.allowed_classes(place, client, training) for client in clients}
    if general and _has_general(place, training):
        holder = finished.model_holder(place, clients[0])
        shared = holder.store(training).model
        weights[general] = (copied(shared),)
        allowed[general] = holder.learner(training).known_classes(load_tensors(shared)[0])
    classes = {name: tuple(compress(training.classes, mask)) for name, mask in allowed.items() if not mask.all()}
    # A network that knows none of a site's classes is of no use there.
    weights = {name: paths for name, paths in weights.items() if allowed[name].any()}
    if training.sources:
        return SavedBranch(branch=training.branch, encoder=None, weights=weights, classes=classes)
    features = clients[0].features(training)
    front_end = features.front_end
    assets = front_end.assets() if isinstance(front_end, HasAssets) else {}
    return SavedBranch(
        branch=training.branch.as_saved(),
        encoder=copied(encoder, "encoder") if (encoder := features.stored_encoder()) else None,
        weights=weights,
        classes=classes,
        features=features.key,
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
    from fl_aver.features.media import recordings_of  # Loads PyAV, which a cached study can do without.

    read = recordings_of(sample, [features.front_end.modality])
    needs = needs_of(features.front_end, [recording for _, recording in read], synthetic)
    save_tensors(path, {}, {"needs": needs})
    return needs
