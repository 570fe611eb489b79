"""`init=MODEL`, within a study: reads the model, checks that it fits, and puts its networks in the cache."""

import json
from dataclasses import replace
from pathlib import Path

from fl_aver.branches.branch import Branch
from fl_aver.errors import UserError
from fl_aver.inference.bundle import DamagedModel, SavedBranch, model_folder, read_bundle
from fl_aver.models.discriminant import UNSEEN_CLASS_SCORE
from fl_aver.progress import console
from fl_aver.study.config import Study
from fl_aver.tensors import DamagedFile, Tensors, load_tensors, with_prefix
from fl_aver.training.machine import reproducibly
from fl_aver.training.start import Start

# Settings of a front end under which a take's features stay comparable.
_HARMLESS = ("copies", "precision")


def with_start(study: Study, cache_dir: Path) -> Study:
    if study.init is None:
        return study
    folder = model_folder(study.init.expanduser())
    bundle = read_bundle(folder)
    if bundle.engine != "torch":
        raise UserError(f"init={study.init} is an export, which cannot be trained. Give the run that it came from.")
    tensors: Tensors = {}
    classes: dict[str, list[str | None]] = {}
    for name, branch in study.branches.items():
        if not (saved := bundle.branches.get(name)) or not saved.weights:
            console.print(f"The model in {study.init} has no {name} branch, so that one starts from nothing.")
            continue
        client = bundle.default_client if bundle.default_client in saved.weights else next(iter(saved.weights))
        weights = _weights(folder, saved, client)
        _check_fit(name, branch, saved.branch, weights, len(bundle.classes))
        biases, known = weights.get("head.bias", [0] * len(bundle.classes)), saved.classes.get(client, bundle.classes)
        rows = zip(bundle.classes, biases, strict=False)
        classes[name] = [label if label in known and bias != UNSEEN_CLASS_SCORE else None for label, bias in rows]
        tensors |= with_prefix(name, weights)
    if not classes:
        raise UserError(f"init={study.init} has none of this study's branches. It has: {', '.join(bundle.branches)}.")
    return replace(study, init_digest=Start(tensors, classes).keep(cache_dir))


def start_caveats(study: Study) -> list[str]:
    """Sites know that there is a saved model, and not where it lies."""
    if study.init_digest is None:
        return []
    private = " No privacy guarantee here covers what it had learnt." if study.privacy.protects else ""
    return [
        f"Every arm started from a saved model{f' ({study.init.resolve().name})' if study.init else ''}. "
        f"If that was trained on the test recordings or their speakers, the scores are too high.{private}"
    ]


def _weights(folder: Path, saved: SavedBranch, client: str) -> Tensors:
    try:
        return {name: a for file in saved.weights[client] for name, a in load_tensors(folder / file)[0].items()}
    except DamagedFile as error:
        raise DamagedModel(error.path, "is missing or has changed") from error


def _check_fit(name: str, branch: Branch, saved: Branch, weights: Tensors, classes: int) -> None:
    ours, theirs = branch.front_end().describe(), saved.front_end().describe()
    if type(branch) is not type(saved):
        difference = f"it is a {type(saved).__name__}"
    elif keys := [key for key in ours if key not in _HARMLESS and ours[key] != theirs.get(key)]:
        difference = "it has " + " ".join(f"{name}.{key}={json.dumps(theirs.get(key))}" for key in keys)
    else:
        with reproducibly(threads=1):
            state = branch.network(classes, pretrained=False).state_dict()
        if {key: tuple(tensor.shape) for key, tensor in state.items()} == {key: a.shape for key, a in weights.items()}:
            return
        difference = "its network has other layers or sizes"
    raise UserError(
        f"The {name} branch of the model in init does not fit: {difference}. Give the study the same settings."
    )
