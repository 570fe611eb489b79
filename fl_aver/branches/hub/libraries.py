"""Builds a model from its config with transformers or timm, and finds its layers.

Neither library is told a name or a folder, so neither can fetch anything or import a model's own code.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fl_aver.errors import UserError

_INPUTS = {"input_values": "audio", "input_features": "audio", "pixel_values": "video", "input_ids": "text"}
# No layer's output depends on these, and published weights often lack them.
_IDLE = ("pooler.", "masked_spec_embed", "mask_token", "decoder.")


class Layer(NamedTuple):
    name: str
    width: int


def check_kind(source: str, modality: str, config: Mapping[str, Any]) -> None:
    with _installed():
        reads = _modality(config)
    if reads is None:
        kind = config.get("model_type") or config.get("architecture")
        raise UserError(
            f"'{source}' is a model of the kind {kind!r}, which is not one encoder whose code is all in transformers "
            "or timm. fl-aver never runs a model's own code: choose another model, or upgrade those libraries."
        )
    if reads != modality:
        raise UserError(f"'{source}' reads {reads}, not {modality}. Choose it with {reads}=hub {reads}.weights=...")


def _modality(config: Mapping[str, Any]) -> str | None:
    if "architecture" in config:
        import timm

        name = str(config["architecture"])
        return "video" if name.isidentifier() and timm.is_model(name) else None

    from transformers import CONFIG_MAPPING, MODEL_MAPPING

    from fl_aver.features.transformers_config import fetches_kernels

    kind = str(config.get("model_type"))
    if kind not in CONFIG_MAPPING or kind.startswith("timm") or CONFIG_MAPPING[kind].sub_configs:
        return None
    model = MODEL_MAPPING.get(CONFIG_MAPPING[kind], None)
    reads = _INPUTS.get(getattr(model, "main_input_name", ""))
    return reads if reads and not fetches_kernels(model) else None


def build(text: str, weights: Mapping[str, Tensor] | None = None) -> tuple[nn.Module, list[Layer]]:
    """The encoder that a config.json describes, and its layers. Without `weights`, its values mean nothing."""
    config = json.loads(text)
    with _installed():
        if _modality(config) is None:
            raise ValueError("its kind is unknown")
        return (_with_timm if "architecture" in config else _with_transformers)(config, weights)


@lru_cache(maxsize=8)
def widths(text: str, units: bool) -> tuple[int, ...]:
    """Of each layer's output, or of its feed-forward hidden units."""
    with torch.device("meta"):
        model, layers = build(text)
    if not units:
        return tuple(layer.width for layer in layers)
    return tuple(reader_of_units(model.get_submodule(layer.name)).in_features for layer in layers)


def reader_of_units(layer: nn.Module) -> nn.Linear:
    """The second half of a feed-forward block."""
    narrowing = [
        part for part in layer.modules() if isinstance(part, nn.Linear) and part.in_features > part.out_features
    ]
    if not narrowing:
        raise ValueError("its layers have no feed-forward units, so set `reads` to outputs")
    return max(reversed(narrowing), key=lambda part: part.in_features)


def _with_timm(config: dict[str, Any], weights: Mapping[str, Tensor] | None) -> tuple[nn.Module, list[Layer]]:
    import timm

    # Sizes only: a text among the arguments could name a file.
    sizes = {key: value for key, value in config.get("model_args", {}).items() if not isinstance(value, str | dict)}
    pool = {"global_pool": config["global_pool"]} if "global_pool" in config else {}
    arguments: dict[str, Any] = sizes | pool | {"pretrained": False, "num_classes": 0}
    model: Any = timm.create_model(config["architecture"], **arguments)
    if weights is not None:
        _check_whole(model.load_state_dict(weights, strict=False).missing_keys)
    return model, [Layer(stage["module"], stage["num_chs"]) for stage in model.feature_info]


def _with_transformers(fields: dict[str, Any], weights: Mapping[str, Tensor] | None) -> tuple[nn.Module, list[Layer]]:
    from transformers import MODEL_MAPPING
    from transformers.initialization import no_init_weights

    from fl_aver.features.transformers_config import safe_config

    config = safe_config(fields | {"use_cache": False})
    kind: Any = MODEL_MAPPING[type(config)]
    if weights is None:
        with no_init_weights():
            model = kind(config)
    else:
        model, report = kind.from_pretrained(
            None, config=config, state_dict=dict(weights), dtype=torch.float32, output_loading_info=True
        )
        _check_whole([name for name in report["missing_keys"] if not any(idle in name for idle in _IDLE)])
        for name in set(report["missing_keys"]) & set(state := model.state_dict()):
            state[name].zero_()
    if getattr(config, "is_encoder_decoder", False):
        model = model.get_encoder()
    sizes = getattr(config, "hidden_sizes", None) or [config.hidden_size] * config.num_hidden_layers
    stacks = [
        name for name, part in model.named_modules() if isinstance(part, nn.ModuleList) and len(part) == len(sizes)
    ]
    # The outermost, and of those the last: wav2vec 2.0 may have as many convolutions as layers.
    stack = min(reversed(stacks), key=lambda name: name.count("."))
    return model, [Layer(f"{stack}.{index}", size) for index, size in enumerate(sizes)]


def _check_whole(missing: list[str]) -> None:
    if missing:
        raise ValueError(
            f"its weights lack {len(missing)} of the tensors that its config needs, such as {min(missing)}"
        )


@contextmanager
def _installed() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UserError(f"Encoders by name need the package {error.name}. Use pip to install '.[hub]'.") from error


@contextmanager
def explaining(source: str) -> Iterator[None]:
    """A model that does not fit can fail anywhere inside its library."""
    try:
        with _installed():
            yield
    except (ValueError, RuntimeError, TypeError, AttributeError, LookupError, AssertionError) as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0][:200].rstrip(".")
        raise UserError(f"Cannot use '{source}' as an encoder: {reason}. See docs/encoders.md.") from error
