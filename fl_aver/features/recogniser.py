"""Whisper's whole model, which turns speech into text. It needs the `speech` extra."""

import json
from functools import lru_cache
from threading import Lock
from typing import Any

import numpy as np
import torch
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from fl_aver.errors import UserError
from fl_aver.features.pretrained import pretrained_file
from fl_aver.features.transformers_config import safe_config

_FILES = (
    "config.json",
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "tokenizer.json",
)
# Nobody speaks faster. The bound ends the loops that Whisper falls into on noise.
_TOKENS_PER_SECOND = 10
_loading = Lock()


@lru_cache(maxsize=1)
def _load(weights: str) -> tuple[Any, Any]:
    for name in _FILES:
        pretrained_file(weights, name)
    folder = pretrained_file(weights).parent
    try:
        config = safe_config(json.loads((folder / "config.json").read_bytes()) | {"model_type": "whisper"})
        model = WhisperForConditionalGeneration.from_pretrained(
            folder, config=config, use_safetensors=True, dtype=torch.float32
        )
        return WhisperProcessor.from_pretrained(folder, trust_remote_code=False), model.eval()
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        raise UserError(f"'{weights}' is not a Whisper model. Set text.recogniser to one, or to its folder.") from error


def recognise(samples: np.ndarray, rate: int, weights: str, language: str) -> str:
    """Greedy decoding, so that one recording always gives one text."""
    with _loading:
        processor, model = _load(weights)
    spoken = getattr(model.generation_config, "lang_to_id", None)
    if f"<|{language}|>" not in (spoken or ["<|en|>"]):
        raise UserError(f"'{weights}' knows no language '{language}'. Set text.language to a code such as en or de.")
    features = processor(samples, sampling_rate=rate, return_tensors="pt").input_features
    task = {"language": language, "task": "transcribe"} if spoken else {}
    with torch.inference_mode():
        tokens = model.generate(features, max_new_tokens=8 + _TOKENS_PER_SECOND * len(samples) // rate, **task)
    return processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()
