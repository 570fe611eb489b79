"""Files that can be refused without decoding them."""

import stat
from pathlib import Path

_LFS_STUB = b"version https://git-lfs"
_LARGEST_LFS_STUB = 1024


def defect(path: Path) -> str | None:
    """Why a file cannot hold a recording, as far as that shows without decoding it."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            return "not a regular file"
        if status.st_size == 0:
            return "the file is empty"
        if status.st_size <= _LARGEST_LFS_STUB and path.read_bytes().startswith(_LFS_STUB):
            return "a Git LFS stub in place of the file; run 'git lfs pull'"
    except OSError as error:
        return unreadable(error)
    return None


def unreadable(error: OSError) -> str:
    return f"cannot be read: {error.strerror}"
