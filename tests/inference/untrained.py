"""Model folders of the shipped branches with random weights, which need no corpus and no download."""

import torch

from fl_aver.files import write_json
from fl_aver.inference.bundle import Bundle, SavedBranch
from fl_aver.inference.export import export_model
from fl_aver.overrides import load_study
from fl_aver.settings import plain
from fl_aver.tensors import save_tensors

CLASSES = ("anger", "fear", "sadness")


def export_untrained(folder, *overrides):
    """Writes folder/model, and returns its export."""
    study, model, branches = load_study(list(overrides)), folder / "model", {}
    torch.manual_seed(0)
    for name, branch in study.branches.items():
        network, encoder = branch.network(len(CLASSES), False), branch.front_end().encoder(False)
        torch.nn.init.normal_(network.head.weight, std=network.head.in_features**-0.5)
        branches[name] = SavedBranch(
            branch=branch,
            encoder=None if encoder is None else _save(encoder, model / f"{name}-encoder.safetensors"),
            weights={"1": (_save(network, model / f"{name}.safetensors"),)},
        )
    provenance = {"arm": "federated", "seed": 0, "fold": 0, "protocol": {"corpus": "nothing"}, "scores": []}
    bundle = Bundle(
        classes=CLASSES, clients=("1",), branches=branches, voting="mean", fusion=study.fusion, provenance=provenance
    )
    write_json(model / "model.json", plain(bundle))
    export_model(model, folder / "export")
    return folder / "export"


def _save(module, path):
    save_tensors(path, {name: tensor.numpy() for name, tensor in module.state_dict().items()})
    return path.name
