"""Reads a model's config for transformers, so that building the model fetches and runs no code."""

import inspect
from collections.abc import Mapping
from typing import Any

from transformers import CONFIG_MAPPING
from transformers.utils import logging

# Settings that could name a kernel on the hub, or another package.
_UNSAFE = ("attn_implementation", "experts_implementation", "quantization_config", "auto_map")

logging.set_verbosity_error()
logging.disable_progress_bar()


def safe_config(fields: Mapping[str, Any]) -> Any:
    """From the fields of a config.json."""
    kept = {key: value for key, value in fields.items() if not key.startswith("_") and key not in _UNSAFE}
    return CONFIG_MAPPING[fields["model_type"]].from_dict(kept)


def fetches_kernels(model: Any) -> bool:
    """A few kinds, such as YOSO, download a kernel when they see a GPU, whatever USE_HUB_KERNELS says."""
    return "get_kernel(" in inspect.getsource(inspect.getmodule(model) or model)
