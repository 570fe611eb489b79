"""The cache's size: what it holds, its limit, and clearing it. Only a damaged entry is removed while in use."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import ReadWriteLock, Timeout
from platformdirs import user_cache_path

from fl_aver.errors import UserError
from fl_aver.tensors import DamagedFile, load_tensors, save_tensors

KINDS = ("features", "trainings")
GB = 10**9
# Only folders that are named by one of our keys are ever removed, whatever else cache_dir holds.
_KEY = "[0-9a-f]" * 32


class DamagedEntry(UserError):
    """A file of this cache entry was damaged, and the entry has been removed."""

    def __init__(self, entry: Path) -> None:
        super().__init__(entry)
        self.entry = entry

    def __str__(self) -> str:
        return f"{self.__cause__} Its cache entry has been removed: run the same command again."


def default_cache_dir() -> Path:
    return Path(os.environ.get("FL_AVER_CACHE") or user_cache_path("fl-aver"))


@contextmanager
def using_cache(cache_dir: Path, limit_gb: float) -> Iterator[None]:
    """Afterwards removes the entries that were used longest ago, but none that this study used."""
    started = time.time() - 1
    try:
        with _lock(cache_dir).read_lock():
            yield
    except DamagedFile as damage:
        kinds = [cache_dir / kind for kind in KINDS]
        entry = next((up for up in damage.path.parents if up.parent in kinds and up.match(_KEY)), None)
        if entry is None:
            raise
        # Another study may have met the same damage first.
        with suppress(FileNotFoundError):
            _remove(entry)
        raise DamagedEntry(entry) from damage
    with suppress(Timeout), _lock(cache_dir).write_lock(blocking=False):
        _trim(cache_dir, limit_gb * GB, started)


def _trim(cache_dir: Path, limit: float, spare_since: float) -> None:
    # Using an entry touches its folder, so the others keep their sizes, and a study need not walk the whole cache.
    memo, known = cache_dir / "sizes.safetensors", {}
    with suppress(DamagedFile):
        known = load_tensors(memo)[1]
    used = {entry: entry.stat().st_mtime for entry in _entries(cache_dir)}
    stamps = {entry: f"{entry.name} {when}" for entry, when in used.items()}
    sizes = {stamp: known.get(stamp) or _size(entry) for entry, stamp in stamps.items()}
    excess = sum(sizes.values()) - limit
    for entry in sorted(used, key=used.__getitem__):
        if excess > 0 and used[entry] < spare_since:
            # Windows keeps features that an earlier study of this process has mapped. A later trimming takes them.
            with suppress(PermissionError):
                _remove(entry)
                excess -= sizes[stamps[entry]]
    save_tensors(memo, {}, sizes)


def cache_sizes(cache_dir: Path) -> dict[str, int]:
    return {kind: sum(map(_size, (cache_dir / kind).glob(_KEY))) for kind in KINDS}


def clear_cache(cache_dir: Path) -> None:
    try:
        with _lock(cache_dir).write_lock(blocking=False):
            for entry in _entries(cache_dir):
                _remove(entry)
    except Timeout as error:
        raise UserError(f"A study is using {cache_dir}. Clear it once that has ended.") from error


def _lock(cache_dir: Path) -> ReadWriteLock:
    cache_dir.mkdir(parents=True, exist_ok=True)
    path = cache_dir / "in-use.lock"
    # The lock is an SQLite database that stays empty. SQLite would end with a traceback on anything else.
    if path.exists() and path.stat().st_size:
        os.truncate(path, 0)
    return ReadWriteLock(path, is_singleton=False)


def _entries(cache_dir: Path) -> list[Path]:
    return [entry for kind in KINDS for entry in (cache_dir / kind).glob(_KEY)]


def _size(entry: Path) -> int:
    return sum(path.stat().st_size for path in entry.rglob("*"))


def _remove(entry: Path) -> None:
    # Under a key that nothing looks for, so that a kill midway cannot leave half an entry to be found.
    shutil.rmtree(entry.rename(entry.with_name(uuid.uuid4().hex)))
