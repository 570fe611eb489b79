"""Digests of files, remembered so that an unchanged corpus is not read twice."""

import json
import os
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fl_aver.corpus.defects import defect, unreadable
from fl_aver.corpus.utterance import Skipped
from fl_aver.files import write_json
from fl_aver.hashing import digest, file_digest
from fl_aver.progress import track

_BYTES_WORTH_A_BAR = 200_000_000


def digest_files(paths: Collection[Path], memo_file: Path) -> dict[Path, str | Skipped]:
    """Each file's digest, or why it has none. Two processes may share a memo: at worst one repeats some work."""
    memo = _recall(memo_file)
    found: dict[Path, str | Skipped] = {}
    new: dict[Path, os.stat_result] = {}
    for path in paths:
        if reason := defect(path):
            found[path] = Skipped(str(path), reason)
            continue
        status = path.stat()
        known = memo.get(str(path))
        if isinstance(known, str) and known == _sealed(known[:32], status):
            found[path] = known[:32]
        else:
            new[path] = status
    if not new:
        return found
    pool = ThreadPoolExecutor(4)
    try:
        results = pool.map(_attempt, new)
        if sum(status.st_size for status in new.values()) > _BYTES_WORTH_A_BAR:
            results = track(results, "Checking files", len(new))
        for result, (path, status) in zip(results, new.items(), strict=True):
            found[path] = result
            if isinstance(result, str):
                memo[str(path)] = _sealed(result, status)
    finally:
        # What was done before an interruption is kept.
        pool.shutdown(cancel_futures=True)
        write_json(memo_file, memo)
    return found


def _attempt(path: Path) -> str | Skipped:
    try:
        return file_digest(path)
    except OSError as error:
        return Skipped(str(path), unreadable(error))


def _sealed(content: str, status: os.stat_result) -> str:
    """The seal breaks when the file changes, and when the memo is damaged."""
    return content + digest(content, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def _recall(memo_file: Path) -> dict[str, object]:
    try:
        return dict(json.loads(memo_file.read_bytes()))
    except OSError, ValueError, TypeError:
        return {}
