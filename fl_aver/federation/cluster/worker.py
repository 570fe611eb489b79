"""What surrounds each task on a node: a folder of its own, and pretrained files that come from the driver."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir
from typing import Any, NamedTuple

import numpy as np

from fl_aver.errors import UserError
from fl_aver.features import pretrained
from fl_aver.files import replacing
from fl_aver.hashing import digest


class File(NamedTuple):
    """A file of the driver. Ray hands an array to a node once, and its workers share the memory."""

    name: str
    data: np.ndarray

    @classmethod
    def read(cls, path: Path) -> File:
        return cls(path.name, np.fromfile(path, np.uint8))

    def write(self, folder: Path) -> Path:
        if not (path := folder / self.name).exists():
            with replacing(path) as scratch:
                scratch.write_bytes(self.data.data)
        return path


class Lacking(BaseException):
    """Ends a task that needs a pretrained file. The driver finds the file, and runs the task again with it.

    It is no `Exception`, since the code that loads a model explains those in its own words.
    """

    def __init__(self, key: str, find: Callable[[], Path]) -> None:
        super().__init__(key, find)
        self.key, self._find = key, find

    def fetch(self) -> File | UserError:
        """On the driver. An error is for the task to raise, which may do without the file."""
        try:
            return File.read(self._find())
        except UserError as error:
            return error


def perform(session: str, keys: Sequence[str], work: Callable[..., Any], *values: Any) -> Any:
    """`values` are the pretrained files that `keys` name, and then the arguments that `work` takes after a folder."""
    (home := _home(session)).mkdir(mode=0o700, exist_ok=True)
    pretrained.borrow = partial(_borrow, home, dict(zip(keys, values, strict=False)))
    try:
        with TemporaryDirectory(dir=home) as folder:
            return work(Path(folder), *values[len(keys) :])
    except Lacking as lacking:
        return lacking


def tidy(session: str) -> None:
    shutil.rmtree(_home(session), ignore_errors=True)


def _home(session: str) -> Path:
    return Path(gettempdir(), f"fl-aver-{session}")


def _borrow(
    home: Path, lent: Mapping[str, File | UserError], find: Callable[..., Path], source: str, *rest: Any, **named: Any
) -> Path:
    if (key := digest(find.__qualname__, source, rest, named)) not in lent:
        raise Lacking(key, partial(find, source, *rest, **named))
    if isinstance(file := lent[key], UserError):
        raise file
    # Some libraries read a model's files from one folder.
    return file.write(home / digest(source))
