"""A client's files in the driver's cache. They go to a node with each message, and what changed comes back."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from fl_aver.files import replacing
from fl_aver.training.client import Client
from fl_aver.training.derived import lineage
from fl_aver.training.plan import Training
from fl_aver.training.start import start_file

# By path within the cache, a file's bytes, or None for a folder.
type Files = Mapping[Path, bytes | None]

# Each of these says that the files beside it are complete.
_WRITTEN_LAST = ("model.safetensors", "ledger.json")


def belongings(client: Client, training: Training) -> Files:
    return read_files(client.workspace.cache_dir, _places(client, training))


def _places(client: Client, training: Training) -> Iterator[Path]:
    for each in lineage(training):
        store = client.store(each)
        if each.init is not None:
            yield start_file(store.cache_dir, each.init)
        if each.joint_key is None:
            yield store.folder
        else:
            # The rest of this folder is the server's, or another client's.
            yield from (store.model, store.totals, *store.folder.glob(f"{client.private_store(each).folder.name}*"))


def read_files(cache_dir: Path, places: Iterable[Path]) -> Files:
    """All that lies at or under these places, but for locks and unfinished files."""
    paths = (path for place in places if place.exists() for path in (place, *place.rglob("*")))
    return {
        path.relative_to(cache_dir): None if path.is_dir() else path.read_bytes()
        for path in paths
        if not path.name.endswith(("lock", ".partial"))
    }


def write_files(cache_dir: Path, files: Files) -> None:
    for path in sorted(files, key=lambda path: path.name in _WRITTEN_LAST):
        if (data := files[path]) is None:
            (cache_dir / path).mkdir(parents=True, exist_ok=True)
        else:
            with replacing(cache_dir / path) as scratch:
                scratch.write_bytes(data)


def remove_files(cache_dir: Path, paths: Iterable[Path]) -> None:
    for path in (cache_dir / path for path in paths):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
