"""Guards the output folder: neither another config's run nor a user's own files are ever overwritten."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from fl_aver.errors import UserError

_UNFINISHED = ".unfinished"
_TABLES = ("predictions", "validation", "counts", "windows", "holdings", "rounds")
_OUTPUTS = ("config.yaml", "summary.json", "model", "report.html", *(f"{name}.csv" for name in _TABLES))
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
        (folder / _UNFINISHED).touch()
        yield
        (folder / _UNFINISHED).unlink()
    finally:
        lock.release()


def _check_free(folder: Path, config: dict[str, Any]) -> None:
    if (folder / "summary.json").exists() and (folder / "config.yaml").exists():
        try:
            earlier = dict(yaml.safe_load((folder / "config.yaml").read_bytes()))
        except (yaml.YAMLError, TypeError, ValueError):
            earlier = {}
        if changed := [key for key in config if key not in _INCIDENTAL and earlier.get(key) != config[key]]:
            raise UserError(
                f"{folder} holds a finished run of another config (it differs in {', '.join(changed[:4])}). "
                "Choose another output_dir, or delete that folder."
            )
    elif not (folder / _UNFINISHED).exists() and (taken := [name for name in _OUTPUTS if (folder / name).exists()]):
        raise UserError(f"{folder} already holds {taken[0]}, which a run would overwrite. Choose another output_dir.")
