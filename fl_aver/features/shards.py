"""The files of the feature cache. A shard is raw rows, and an index that is written once the rows are complete."""

import json
import uuid
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fl_aver.files import replacing, write_text

# These bound the work that a kill can lose, and the number of files that a large corpus keeps open.
SHARD_BYTES = 256 << 20
SHARD_TAKES = 2_000


class Extracted(NamedTuple):
    """One take's windows, with any perturbed copies at the end. A take without a signal has none, and a reason."""

    content: str
    windows: np.ndarray | None
    copies: int = 0
    reason: str = ""


@dataclass(frozen=True)
class Entry:
    rows: np.ndarray
    copies: int
    reason: str


def write_shards(folder: Path, takes: Iterable[Extracted]) -> None:
    remaining = iter(takes)
    while _write_shard(folder / f"{uuid.uuid4().hex}.rows", remaining):
        pass


def _write_shard(path: Path, takes: Iterator[Extracted]) -> bool:
    entries: dict[str, tuple[int, int, int, str]] = {}
    shape, dtype, rows, checksum = (1,), "uint8", 0, 0
    with replacing(path) as scratch, scratch.open("wb") as file:
        for take in takes:
            start = rows
            if take.windows is not None:
                if rows and take.windows.shape[1:] != shape:
                    raise ValueError(f"A front end gave windows of two shapes: {shape} and {take.windows.shape[1:]}")
                shape, dtype, rows = take.windows.shape[1:], take.windows.dtype.name, rows + len(take.windows)
                data = take.windows.tobytes()
                checksum = zlib.crc32(data, checksum)
                file.write(data)
            entries[take.content] = (start, rows, take.copies, take.reason)
            if file.tell() >= SHARD_BYTES or len(entries) >= SHARD_TAKES:
                break
    if not entries:
        path.unlink()
        return False
    index = json.dumps([(rows, *shape), dtype, checksum, _stamp(path), entries])
    write_text(path.with_suffix(".index"), f"{zlib.crc32(index.encode())}\n{index}")
    return True


def read_shard(index_path: Path) -> dict[str, Entry]:
    """A damaged shard gives no entries, so its takes are extracted again."""
    path = index_path.with_suffix(".rows")
    index_checksum, _, index = index_path.read_bytes().partition(b"\n")
    if index_checksum != b"%d" % zlib.crc32(index) or not path.exists():
        return {}
    shape, dtype, checksum, stamp, entries = json.loads(index)
    if path.stat().st_size != stamp[0]:
        return {}
    rows = np.asarray(np.memmap(path, dtype, "r", shape=tuple(shape))) if shape[0] else np.empty(shape, dtype)
    # Reading gigabytes at every start would be slow, so only a file that was touched is checked in full.
    if _stamp(path) != stamp and zlib.crc32(rows.data) != checksum:
        return {}
    return {key: Entry(rows[start:end], copies, reason) for key, (start, end, copies, reason) in entries.items()}


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
