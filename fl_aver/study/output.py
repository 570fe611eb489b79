"""Guards the output folder: no run of another config or other recordings is overwritten, nor a user's own file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from fl_aver.corpus.utterance import Listing
from fl_aver.errors import UserError
from fl_aver.hashing import digest
from fl_aver.results.tables import COLUMNS

_UNFINISHED = ".unfinished"
_OUTPUTS = (
    "config.yaml",
    "summary.json",
    "model",
    "report.html",
    "embeddings.safetensors",
    *(f"{name}.csv" for name in COLUMNS),
)
# They say where a study runs, not what it is.
_INCIDENTAL = ("output_dir", "cache_dir", "cache_limit_gb", "tensorboard")


@contextmanager
def claimed_output(folder: Path, config: dict[str, Any]) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise UserError(f"Another study is writing to {folder}. Choose another output_dir.") from error
    try:
        _check_free(folder, config)
        yield
        (folder / _UNFINISHED).unlink(missing_ok=True)
    finally:
        lock.release()


def begin_writing(folder: Path) -> None:
    """From here until the claim ends, the folder holds no finished run, and what it does hold is ours to replace."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _UNFINISHED).touch()
    (folder / "summary.json").unlink(missing_ok=True)


def recordings_key(listing: Listing) -> str:
    """It changes when a take is added, removed, edited or labelled otherwise."""
    return digest([(u.id, u.speaker, u.emotion, u.client, u.subset, dict(u.content)) for u in listing.utterances])


def check_same_recordings(folder: Path, key: str) -> None:
    """Call it before training, and save `key` in the summary as `recordings`."""
    try:
        earlier = json.loads((folder / "summary.json").read_bytes()).get("recordings")
    except OSError, ValueError, AttributeError:
        return
    if earlier != key:
        raise UserError(
            f"{folder} holds a finished run, and the recordings or their labels have changed since. "
            "Choose another output_dir, or delete that folder."
        )


def _check_free(folder: Path, config: dict[str, Any]) -> None:
    try:
        earlier = dict(yaml.safe_load((folder / "config.yaml").read_bytes()))
    except OSError, yaml.YAMLError, TypeError, ValueError:
        earlier = {}
    changed = [key for key in config if key not in _INCIDENTAL and earlier.get(key) != config[key]]
    if changed and (folder / "summary.json").exists():
        raise UserError(
            f"{folder} holds a finished run of another config (it differs in {', '.join(changed[:4])}). "
            "Choose another output_dir, or delete that folder."
        )
    taken = [name for name in _OUTPUTS if (folder / name).exists()]
    if changed and taken and not (folder / _UNFINISHED).exists():
        raise UserError(f"{folder} already holds {taken[0]}, which a run would overwrite. Choose another output_dir.")
