"""What a running study tells `fl-aver server status`, through the federation's folder."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from fl_aver.errors import UserError
from fl_aver.files import write_json

SiteState = Literal["not connected", "connected", "working"]


@dataclass(frozen=True)
class Status:
    activity: str
    round: int | None
    sites: dict[str, SiteState]


@contextmanager
def sole_use(folder: Path, otherwise: str) -> Iterator[None]:
    # The wait lets a look by `read_status` pass.
    lock = FileLock(folder / "running.lock", timeout=1, mode=0o600)
    try:
        lock.acquire()
    except Timeout as error:
        raise UserError(otherwise) from error
    try:
        yield
    finally:
        lock.release()


def write_status(folder: Path, status: Status) -> None:
    write_json(folder / "status.json", vars(status))


def read_status(folder: Path) -> Status | None:
    """None unless a study is running. The lock tells, since a killed study leaves its last status behind."""
    try:
        with FileLock(folder / "running.lock", blocking=False, mode=0o600):
            (folder / "status.json").unlink(missing_ok=True)
            return None
    except Timeout:
        try:
            return Status(**json.loads((folder / "status.json").read_bytes()))
        except FileNotFoundError:
            return Status("starting", None, {})
