"""A front end's windows, computed once and memory-mapped. The key is a take's content, the settings and the code."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from filelock import FileLock

from fl_aver.code_version import code_version
from fl_aver.corpus.utterance import Utterance
from fl_aver.errors import UserError
from fl_aver.features.front_end import BrokenMedia, Encode, FrontEnd
from fl_aver.features.shards import Entry, Extracted, read_shard, write_shards
from fl_aver.hashing import digest
from fl_aver.progress import track
from fl_aver.tensors import save_tensors

if TYPE_CHECKING:
    from torch import nn

type Outcomes = Iterator[tuple[Utterance, Extracted | BrokenMedia]]
# Makes a cache's features of these takes, here or on other machines.
type Extract = Callable[[FeatureCache, Sequence[Utterance]], Outcomes]


def extract_here(cache: FeatureCache, utterances: Sequence[Utterance]) -> Outcomes:
    return cache.extractor()(utterances)


def features_key(front_end: FrontEnd, weights: str | None, device: str = "cpu") -> str:
    arithmetic = front_end.arithmetic if device == "cpu" else "float32"
    return digest(front_end.describe(), weights, device, arithmetic, code_version(type(front_end), __name__))


class FeatureCache:
    # Whether it also makes the perturbed copies, which only training reads.
    with_copies = True
    # Whether it keeps what `cached_as()` makes. A saved model has no encoder for that.
    widens = True
    # Whether an encoder that is built for extraction is stored at once, so that a saved model need not build it again.
    keeps_encoder = True

    def __init__(self, front_end: FrontEnd, cache_dir: Path, key: str | None = None, device: str = "cpu") -> None:
        self.front_end, self.device = front_end, device if front_end.gpu_batch else "cpu"
        self._kept = front_end.cached_as() if self.widens else front_end
        self._narrows = self._kept != front_end
        self.key = key or features_key(self._kept, self._kept.weights_digest(), self.device)
        self.folder = cache_dir / "features" / self.key
        self.encoder_file = self.folder / (
            f"encoder-{digest(front_end.describe())}.safetensors" if self._narrows else "encoder.safetensors"
        )
        self._entries: dict[str, Entry] = {}
        self._shards_read: set[Path] = set()

    def fill(self, utterances: Sequence[Utterance], extract: Extract = extract_here) -> dict[str, str]:
        """Extracts what is not cached yet. Returns, by utterance id, the reason for each one that is broken."""
        modality = self.front_end.modality
        present = [utterance for utterance in utterances if modality in utterance.content]
        broken: dict[str, str] = {}
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / "lock"):
            self.folder.touch()
            self._read_new_shards()
            missing = {u.content[modality]: u for u in present if u.content[modality] not in self._entries}
            if missing:
                outcomes = extract(self, list(missing.values()))
                write_shards(self.folder, self._intact(outcomes, len(missing), broken))
                self._read_new_shards()
        return {u.id: broken[u.content[modality]] for u in present if u.content[modality] in broken}

    def extractor(self, threads: int | None = None) -> Callable[[Sequence[Utterance]], Outcomes]:
        """Builds the encoder once, for any number of calls. It stores no features."""
        from fl_aver.features.extraction import extract

        run = partial(extract, self._kept, with_copies=self.with_copies, threads=threads)
        if self.device == "cpu" or (encoder := self._encoder()) is None:
            return partial(run, partial(self._kept.windows, encode=self._encode()))

        from fl_aver.features.gpu_encoding import GpuEncoder, uncoded

        on_gpu = GpuEncoder(self._kept, encoder, self.device)
        return lambda utterances: on_gpu.completed(run(uncoded, utterances))

    def excerpt(self, utterances: Iterable[Utterance]) -> Self:
        """A copy for another machine. Pickled, it holds the windows of these takes and needs no file."""
        modality, part = self.front_end.modality, copy.copy(self)
        part._narrows, part._shards_read = False, set()
        part._entries = {
            u.content[modality]: replace(self._entry(u), rows=self.windows(u, with_copies=True))
            for u in utterances
            if modality in u.content
        }
        return part

    def holds(self, utterances: Sequence[Utterance]) -> bool:
        """Whether nothing is left to extract."""
        self._read_new_shards()
        modality = self.front_end.modality
        return all(u.content[modality] in self._entries for u in utterances if modality in u.content)

    def windows(self, utterance: Utterance, with_copies: bool = False) -> np.ndarray:
        """A view of the cached rows. It is empty if the take lacks this modality."""
        if self.front_end.modality not in utterance.content:
            return np.empty(0)
        entry = self._entry(utterance)
        rows = entry.rows if with_copies else entry.rows[: len(entry.rows) - entry.copies]
        return self.front_end.from_cached(rows) if self._narrows and len(rows) else rows

    def why_absent(self, utterance: Utterance) -> str:
        modality = self.front_end.modality
        return self._entry(utterance).reason if modality in utterance.content else f"no {modality}"

    def store_encoder(self) -> nn.Module | None:
        """Builds the front end's encoder, if it has one. A saved model copies it from here, and needs no download."""
        if (encoder := self.front_end.encoder()) is not None:
            save_tensors(self.encoder_file, {name: value.numpy() for name, value in encoder.state_dict().items()})
        return encoder

    def stored_encoder(self) -> Path | None:
        if not self.encoder_file.exists():
            self.store_encoder()
        return self.encoder_file if self.encoder_file.exists() else None

    def _encoder(self) -> nn.Module | None:
        return self.store_encoder() if self.keeps_encoder and not self._narrows else self._kept.encoder()

    def _encode(self) -> Encode | None:
        from fl_aver.features.encoding import encode_with

        return None if (encoder := self._encoder()) is None else encode_with(encoder, self.front_end.arithmetic)

    def _entry(self, utterance: Utterance) -> Entry:
        content = utterance.content[self.front_end.modality]
        if content not in self._entries:
            self._read_new_shards()
        if content not in self._entries:
            raise UserError(f"Features are missing from {self.folder}. Run the same command to make them again.")
        return self._entries[content]

    def _read_new_shards(self) -> None:
        shards = set(self.folder.glob("*.index"))
        if self._shards_read - shards:
            # The cache was cleared since this process last used it.
            self._entries, self._shards_read = {}, set()
        for index in sorted(shards - self._shards_read):
            self._entries |= read_shard(index)
        self._shards_read = shards

    def _intact(self, outcomes: Outcomes, count: int, broken: dict[str, str]) -> Iterator[Extracted]:
        modality = self.front_end.modality
        for utterance, outcome in track(outcomes, f"Preparing {modality} features", count):
            if isinstance(outcome, BrokenMedia):
                broken[utterance.content[modality]] = str(outcome)
            else:
                yield outcome


@lru_cache(maxsize=16)
def open_features(front_end: FrontEnd, cache_dir: Path, device: str = "cpu") -> FeatureCache:
    """All clients of a process share one mapping of each shard."""
    return FeatureCache(front_end, cache_dir, device=device)
