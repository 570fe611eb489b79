"""The files of a model on the hub or in a folder. Only weights and JSON are ever fetched, and never code."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fl_aver.errors import UserError
from fl_aver.features.pretrained import REVISIONS, borrowable, pretrained_file

if TYPE_CHECKING:
    from torch import Tensor

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json", "pytorch_model.bin")


@borrowable
def model_file(source: str, names: Sequence[str]) -> Path:
    """The first of `names` that the model has."""
    folder = Path(source).expanduser()
    if folder.is_file():
        raise UserError(f"'{source}' is one file of a model. Set `weights` to the folder that also holds config.json.")
    if folder.is_dir():
        if found := next((folder / name for name in names if (folder / name).is_file()), None):
            return found
        raise UserError(
            f"'{source}' has no {names[0]}. Save both the model and its processor or tokenizer with save_pretrained."
        )

    from huggingface_hub import try_to_load_from_cache

    # All are looked for in the cache first, so that a model which is there opens no connection.
    for name in names:
        with suppress(ValueError):
            if isinstance(cached := try_to_load_from_cache(source, name, revision=REVISIONS.get(source)), str):
                return Path(cached)
    failure = None
    for name in names:
        try:
            return pretrained_file(source, name)
        except UserError as error:
            failure = error
    raise UserError(
        f"Cannot get {names[0]} of '{source}'. Check the name, connect to the internet once, or set `weights` to "
        "the model's folder."
    ) from failure


def read_json(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        if isinstance(fields := json.loads(path.read_bytes()), dict):
            return fields
    raise UserError(f"{path} is damaged: it is not a JSON object. Download or save the model again.")


def weight_files(source: str) -> list[Path]:
    if (first := model_file(source, _WEIGHTS)).suffix != ".json":
        return [first]
    return [model_file(source, [Path(name).name]) for name in sorted(set(read_json(first)["weight_map"].values()))]


def read_weights(source: str) -> dict[str, Tensor]:
    import torch
    from safetensors.torch import load_file

    tensors: dict[str, Tensor] = {}
    for path in weight_files(source):
        try:
            # `weights_only` refuses a pickle that would run code.
            tensors |= torch.load(path, "cpu", weights_only=True) if path.suffix == ".bin" else load_file(path)
        except Exception as error:  # The readers' errors have no common base.
            raise UserError(f"{path} is damaged, or holds more than tensors. Get the model as safetensors.") from error
    return tensors
