"""Finds pretrained weights: in a local file, in the hub's cache, or else on the hub."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path

from fl_aver.errors import UserError
from fl_aver.hashing import file_digest

# The commit of each model that a shipped config names, so that all machines get the same weights, whenever they ask.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "openai/whisper-tiny": "169d4a4341b33bc18d8881c4b69c2e104e1cc0af",
    "openai/whisper-base": "e37978b90ca9030d5170a5c07aadb050351a65bb",
    "openai/whisper-small": "973afd24965f72e36ca33b3055d56a652f456b4d",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    "timm/mobilenetv2_100.ra_in1k": "5afa12513b048c79b9147a5d210e9bdc50035481",
}
_DAY_SECONDS = 86_400
# Set in a cluster's workers, which take a model's files from the machine that runs the study.
borrow: Callable[..., Path] | None = None


def borrowable[**P](find: Callable[P, Path]) -> Callable[P, Path]:
    """Marks a function that finds a file of the model that its first argument names."""

    @wraps(find)
    def found(*arguments: P.args, **named: P.kwargs) -> Path:
        return borrow(found, *arguments, **named) if borrow else find(*arguments, **named)

    return found


@borrowable
def pretrained_file(source: str, filename: str = "model.safetensors") -> Path:
    """`source` is a file, a folder that holds `filename`, or the name of a model on the Hugging Face hub."""
    local = Path(source).expanduser()
    for candidate in (local, local / filename):
        if candidate.is_file():
            return candidate
    missing = f"No pretrained weights at '{source}'"
    if local.exists() or local.is_absolute() or source.startswith(".") or local.suffix == Path(filename).suffix:
        raise UserError(f"{missing}. Set the branch's `weights` to a {filename} file or to a model on the hub.")

    from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache

    # People switch this timeout off with a huge number, but the hub's client cannot connect with one of over 24 days.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _DAY_SECONDS)
    revision = REVISIONS.get(source)
    try:
        # Looking in the cache first means that a run with cached weights opens no connection.
        cached = try_to_load_from_cache(source, filename, revision=revision)
        return Path(cached if isinstance(cached, str) else hf_hub_download(source, filename, revision=revision))
    except Exception as error:
        raise UserError(
            f"{missing}: the download failed ({type(error).__name__}). "
            f"Check the name, connect to the internet once, or set the branch's `weights` to a local {filename}."
        ) from error


def pretrained_digest(source: str, filename: str = "model.safetensors") -> str:
    return file_digest(pretrained_file(source, filename))
