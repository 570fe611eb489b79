"""What a model's JSON files say of it. A saved model keeps this in model.json, and so needs neither hub nor folder."""

import json
from functools import lru_cache
from typing import Any

from fl_aver.branches.hub.files import model_file, read_json
from fl_aver.branches.whisper.front_end import RATE
from fl_aver.corpus.utterance import Modality
from fl_aver.errors import UserError
from fl_aver.settings import Count, Positive, Whole, settings

_LONGEST_TOKENS = 128


@settings
class Blueprint:
    modality: Modality
    # The text of config.json.
    config: str
    # Audio: the bands of Whisper's spectrogram, or 0 for samples; and whether those get a variance of 1.
    bands: Whole = 0
    normalise: bool = False
    # Video: the height and width of a picture, and each colour's mean and deviation in grey levels.
    size: tuple[Count, Count] = (224, 224)
    mean: tuple[float, float, float] = (0, 0, 0)
    deviation: tuple[Positive, Positive, Positive] = (1, 1, 1)
    # Text: the most tokens in a window.
    tokens: Count = _LONGEST_TOKENS


@lru_cache(maxsize=16)
def read_blueprint(source: str, modality: Modality) -> Blueprint:
    from fl_aver.branches.hub.libraries import check_kind

    check_kind(source, modality, fields := read_json(model_file(source, ["config.json"])))
    try:
        preprocessing = {"audio": _sound, "video": _pictures, "text": _text}[modality](source, fields)
        return Blueprint(modality=modality, config=json.dumps(fields), **preprocessing)
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"Cannot read how '{source}' prepares {modality}. Save its processor again.") from error


def _processor(source: str, part: str) -> dict[str, Any]:
    fields = read_json(model_file(source, ["preprocessor_config.json", "processor_config.json"]))
    return fields.get(part, fields)


def _sound(source: str, config: dict[str, Any]) -> dict[str, Any]:
    own = _processor(source, "feature_extractor")
    whisper = config["model_type"] == "whisper"
    if own.get("sampling_rate", RATE) != RATE or (not whisper and own.get("feature_size", 1) != 1):
        raise UserError(
            f"'{source}' reads neither samples at 16 kHz nor Whisper's spectrogram. Choose a model that does, such "
            "as wav2vec 2.0, HuBERT, WavLM or Whisper."
        )
    return {"bands": own["feature_size"] if whisper else 0, "normalise": own.get("do_normalize", not whisper)}


def _pictures(source: str, config: dict[str, Any]) -> dict[str, Any]:
    if "architecture" in config:
        own = config.get("pretrained_cfg", config)
        size, mean, deviation, scale = own["input_size"][1:], own["mean"], own["std"], 255
    else:
        own = _processor(source, "image_processor")
        # A face crop takes the place of the model's own crop of the centre.
        size = (own.get("crop_size") if own.get("do_center_crop", True) else None) or own["size"]
        if isinstance(size, dict):
            size = size.get("shortest_edge") or (size["height"], size["width"])
        mean, deviation = (own["image_mean"], own["image_std"]) if own.get("do_normalize", True) else ([0] * 3, [1] * 3)
        scale = 1 / own.get("rescale_factor", 1 / 255) if own.get("do_rescale", True) else 1
    return {
        "size": (size, size) if isinstance(size, int) else size,
        "mean": [scale * value for value in mean],
        "deviation": [scale * value for value in deviation],
    }


def _text(_source: str, config: dict[str, Any]) -> dict[str, Any]:
    # RoBERTa keeps two positions for itself.
    return {"tokens": min(_LONGEST_TOKENS, config.get("max_position_embeddings", 512) - 2)}
