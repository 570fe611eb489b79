"""Makes features on a cluster's nodes. The driver sends the recordings, and stores what comes back."""

import math
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from pathlib import Path

from fl_aver.corpus.utterance import Utterance, grouped
from fl_aver.errors import UserError
from fl_aver.features.cache import FeatureCache, Outcomes
from fl_aver.features.front_end import BrokenMedia, FrontEnd
from fl_aver.features.shards import Extracted
from fl_aver.federation.cluster.tasks import Cluster
from fl_aver.federation.cluster.worker import File
from fl_aver.hashing import digest

# Enough to outweigh what a task costs, and few enough that a small corpus reaches every node.
_TAKES_PER_THREAD = 4
# A GPU encodes the windows of many takes at once.
_TAKES_ON_GPU = 128


def extract_on(cluster: Cluster, cache: FeatureCache, utterances: Sequence[Utterance]) -> Outcomes:
    threads, by_id = math.ceil(cluster.cpus), {utterance.id: utterance for utterance in utterances}
    batches = _batches(utterances, threads * _TAKES_PER_THREAD if cache.device == "cpu" else _TAKES_ON_GPU)
    read = _read if cache.front_end.modality != "text" else lambda _: {}
    calls = ((cache.front_end, cache.key, cache.device, threads, batch, read(batch)) for batch in batches)
    return ((by_id[name], outcome) for name, outcome in chain.from_iterable(cluster.map(_extract, calls)))


def _batches(utterances: Sequence[Utterance], size: int) -> Iterator[list[Utterance]]:
    """The spans of one file stay together, so that it is sent and decoded once."""
    batch: list[Utterance] = []
    for takes in grouped(utterances, lambda u: (u.audio, u.video) if u.span else u.id).values():
        batch += takes
        if len(batch) >= size:
            yield batch
            batch = []
    if batch:
        yield batch


def _read(batch: Sequence[Utterance]) -> dict[Path, File]:
    files = {}
    for path in {path for utterance in batch for path in (utterance.audio, *utterance.video) if path}:
        # The node finds no such file, and the take is set aside.
        with suppress(OSError):
            files[path] = File.read(path)
    return files


def _extract(
    folder: Path,
    front_end: FrontEnd,
    key: str,
    device: str,
    threads: int,
    batch: Sequence[Utterance],
    files: Mapping[Path, File],
) -> list[tuple[str, Extracted | BrokenMedia]]:
    def here(path: Path) -> Path:
        own = folder / digest(str(path))
        return files[path].write(own) if path in files else own / path.name

    extract = _extractor(front_end, key, device, threads)
    takes = [replace(u, audio=u.audio and here(u.audio), video=tuple(map(here, u.video))) for u in batch]
    return [(utterance.id, outcome) for utterance, outcome in extract(takes)]


class _Unstored(FeatureCache):
    keeps_encoder = False


@lru_cache(maxsize=1)
def _extractor(front_end: FrontEnd, key: str, device: str, threads: int) -> Callable[[Sequence[Utterance]], Outcomes]:
    if (cache := _Unstored(front_end, Path(), device=device)).key != key:
        raise UserError(
            f"Ray node {socket.gethostname()} would make other {front_end.modality} features than this machine. Give "
            f"it the same code and libraries. If its processor is of another kind, set {front_end.modality}."
            "precision=float32."
        )
    return cache.extractor(threads)
