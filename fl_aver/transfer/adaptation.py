"""Writes a model that is fitted to one site's takes."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from torch import nn

from fl_aver.branches.linear import LinearBranch
from fl_aver.corpus.labels import standard_emotion
from fl_aver.corpus.names import matching
from fl_aver.corpus.utterance import NO_SPEAKER, UNLABELLED, Utterance
from fl_aver.errors import UserError
from fl_aver.files import write_json, write_text
from fl_aver.inference.bundle import FORMAT, MANIFEST, SavedBranch
from fl_aver.inference.card import CARD, model_card
from fl_aver.inference.torch_engine import TorchEngine
from fl_aver.models.discriminant import Discriminant
from fl_aver.models.linear_head import LinearHead
from fl_aver.models.network import Network
from fl_aver.settings import plain
from fl_aver.study.config import Study
from fl_aver.study.housekeeping import using_cache
from fl_aver.tensors import Tensors, save_tensors
from fl_aver.training.decision import Fusion
from fl_aver.transfer import fitting
from fl_aver.transfer.checking import held_out_check
from fl_aver.transfer.fitting import Head, Source
from fl_aver.transfer.reading import SavedModel, Takes, read_takes

CLIENT = "adapted"
FEWEST_TAKES = 8


def adapt_model(
    model: SavedModel, out: Path, study: Study, client: str | None = None, classes: Sequence[str] | None = None
) -> dict[str, Any]:
    """Writes the model folder `out`, and returns what its card says of this adaptation."""
    if not isinstance(engine := model.engine, TorchEngine):
        raise UserError(f"'{model.folder}' is an export, which cannot be adapted. Give the folder that it came from.")
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise UserError(f"'{out}' exists already, and adapting would overwrite it. Give a new folder.")
    if study.dataset.synthetic and not model.bundle.synthetic:
        raise UserError("Name your recordings, as in dataset=folder dataset.root=DIR. The default corpus is synthetic.")
    predictor = model.predictor(client or model.bundle.default_client)
    with using_cache(study.cache_dir.expanduser().resolve(), study.cache_limit_gb):
        takes = read_takes(model, study, to_adapt=True)
        names = _classes(takes.listing.utterances, predictor.known_classes, classes)
        utterances = [u for u in takes.listing.utterances if u.emotion in (*names, UNLABELLED)]
        if len(utterances) < FEWEST_TAKES:
            raise UserError(f"Adapting needs at least {FEWEST_TAKES} recordings, and has {len(utterances)}. Add more.")
        if len(held := {u.emotion for u in utterances}) == 1 and UNLABELLED not in held:
            raise UserError(
                f"Every recording is labelled '{held.pop()}', so that emotion cannot be told from what your site adds "
                "to all of them. Add recordings of other emotions, with or without labels."
            )
        saved = {name: model.modalities[name] for name in predictor.modalities}
        networks = {name: engine.trained_network(branch, predictor.client) for name, branch in saved.items()}
        sources = {
            name: Source(
                _last_layer(name, network, model.bundle.classes, predictor.allowed[name], names),
                _hidden(network, name, takes, utterances),
                isinstance(network, LinearHead),
                _discriminant(saved[name]),
            )
            for name, network in networks.items()
        }
    if not any(source.head.known.any() for source in sources.values()):
        raise UserError(
            f"The model knows {', '.join(predictor.known_classes)}, and none of {', '.join(names)}. "
            "Map the labels with dataset.labels, or train a model of your own with `fl-aver simulate`."
        )
    labels = np.array([names.index(u.emotion) if u.emotion in names else fitting.UNLABELLED for u in utterances])
    # A fusion network was trained on the hidden layers and the classes as they were.
    fusion = model.bundle.fusion
    if len(saved) < len(model.bundle.branches):
        fusion = Fusion(weights=fusion.weights, rule=fusion.rule)
    heads = fitting.fit(sources, labels, np.arange(len(labels)), fusion)
    check, temperatures = held_out_check(sources, labels, utterances, fusion)
    facts = {
        "corpus": study.dataset.title,
        "classes": list(names),
        "labelled": int((labels != fitting.UNLABELLED).sum()),
        "unlabelled": int((labels == fitting.UNLABELLED).sum()),
        "speakers": len({u.speaker for u in utterances} - {NO_SPEAKER}),
        "held_out": check,
    }
    tensors = {name: _tensors(networks[name], sources[name], head) for name, head in heads.items() if head.known.any()}
    branches = {
        name: replace(
            saved[name],
            weights={CLIENT: (f"{name}-0.safetensors",)},
            classes={CLIENT: tuple(compress(names, heads[name].known))},
        )
        for name in tensors
    }
    assets = {file for branch in branches.values() for file in branch.assets.values()}
    bundle = replace(
        model.bundle,
        format=FORMAT,
        classes=names,
        clients=(CLIENT,),
        branches=branches,
        fusion=fusion,
        temperatures={CLIENT: temperatures} if temperatures else {},
        provenance=model.bundle.provenance | {"adapted": [*model.bundle.provenance.get("adapted", ()), facts]},
        checksums={file: model.bundle.checksums[file] for file in assets},
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    # Written aside first, so that a failure leaves no half of a model.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=".partial-") as scratch:
        (folder := Path(scratch, "model")).mkdir()
        for file in assets | {branch.encoder for branch in branches.values() if branch.encoder}:
            shutil.copyfile(model.folder / file, folder / file)
        for name, branch in branches.items():
            save_tensors(folder / branch.weights[CLIENT][0], tensors[name])
        write_json(folder / MANIFEST, plain(bundle))
        write_text(folder / CARD, model_card(bundle))
        if out.exists():
            out.rmdir()
        folder.rename(out)
    return facts


def _classes(utterances: Sequence[Utterance], known: Sequence[str], wanted: Sequence[str] | None) -> tuple[str, ...]:
    """Those that the user names; or else the site's labels; or, with fewer than two of those, the model's as well."""
    labels = {u.emotion for u in utterances} - {UNLABELLED}
    if wanted:
        held = {*known, *labels}
        names = matching([name if name in held else standard_emotion(name) for name in wanted], held, "--classes")
    else:
        names = labels if len(labels) > 1 else {*known, *labels}
    if len(names) < 2:
        raise UserError("A model needs two classes or more. Add one to --classes.")
    return tuple(sorted(names))


def _last_layer(name: str, network: Network, classes: Sequence[str], allowed: np.ndarray, names: Sequence[str]) -> Head:
    """With a row for each of `names`."""
    if not isinstance(layer := network.head, nn.Linear) or layer.bias is None:
        raise UserError(f"The {name} network cannot be adapted: its `head` is not a linear layer with a bias.")
    same = np.equal.outer(np.array(names, object), np.array(classes, object)).astype(bool) & allowed
    return Head(same @ layer.weight.detach().numpy(), same @ layer.bias.detach().numpy(), same.any(axis=1))


def _hidden(network: Network, modality: str, takes: Takes, utterances: Sequence[Utterance]) -> np.ndarray:
    """For each utterance, the mean over its windows of what the last layer reads."""
    hidden = np.full((len(utterances), cast(nn.Linear, network.head).in_features), np.nan, np.float32)
    with torch.no_grad():
        for row, utterance in zip(hidden, utterances, strict=True):
            if (windows := takes.windows(utterance).get(modality)) is not None:
                row[:] = torch.cat([network.embed(part) for part in torch.tensor(windows).split(32)]).mean(dim=0)
    return hidden


def _discriminant(saved: SavedBranch) -> Discriminant:
    branch = saved.branch if isinstance(saved.branch, LinearBranch) else LinearBranch
    return Discriminant(branch.group, branch.shrinkage, branch.temperature)


def _tensors(network: Network, source: Source, head: Head) -> Tensors:
    tensors = {name: tensor.numpy() for name, tensor in network.state_dict().items()}
    weight, bias, rows = head.weight, head.bias, source.rows(np.arange(len(source.hidden)))
    if source.standardised and len(rows):
        # The site becomes the origin, from which enrolment and unfamiliar input are measured.
        mean, scale = fitting.moments(source.hidden[rows])
        tensors["standardiser.mean"] = tensors["standardiser.mean"] + mean * tensors["standardiser.scale"]
        tensors["standardiser.scale"] = tensors["standardiser.scale"] * scale
        weight, bias = weight * scale, bias + weight @ mean
    if "class_weights" in tensors:
        tensors["class_weights"] = head.known.astype(np.float32)
    return tensors | {"head.weight": weight.astype(np.float32), "head.bias": bias.astype(np.float32)}
