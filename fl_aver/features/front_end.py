"""What a front end provides, and what it reads."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Protocol

import numpy as np
from pydantic import Field

from fl_aver.corpus.utterance import Modality
from fl_aver.errors import UserError
from fl_aver.hashing import random_stream
from fl_aver.settings import Plugin

if TYPE_CHECKING:
    from torch import nn

Encode = Callable[[np.ndarray], np.ndarray]
# A setting. With `auto`, each network takes the cheapest arithmetic that suits it and the processor.
Precision = Literal["auto", "float32"]
Arithmetic = Literal["float32", "bfloat16", "int8"]
Copies = Annotated[int, Field(ge=0, le=16, strict=True)]

# The shipped video front ends read every 8th frame of 25 a second, as AVER does.
SECONDS_PER_FRAME = 0.32


class BrokenMedia(UserError):
    """The file cannot be used. The message is the reason, without the file's name."""


class NoSignal(Exception):
    """The recording is sound but lacks this modality: no track, silence, no face or no text."""


class Recording(Protocol):
    """A take in a file, a stretch of a long file, or the last seconds of a live source."""

    def sound(self, rate: int) -> np.ndarray:
        """Mono float32 samples."""

    def frames(self, every: float, size: tuple[int, int] | None = None) -> Iterator[np.ndarray]:
        """Upright RGB uint8 pictures, one per `every` seconds, resized to (width, height) if that is given."""

    def text(self) -> str: ...


class FrontEnd(Plugin, ABC):
    """Turns a recording into windows: `cut` in NumPy, then an optional frozen network.

    The two stages are apart so that an exported model can keep the first and run the second without PyTorch.
    """

    modality: ClassVar[Modality]
    # The type in which windows are cached, and so also the type that the network sees in prediction.
    dtype: ClassVar[str] = "float32"
    # How many windows of one shape the encoder gets at once on a GPU. 0 keeps it on the CPU.
    gpu_batch: ClassVar[int] = 0
    # If set, zeros pad a window's last axis to a multiple of this, and the encoder gets the true lengths as well.
    gpu_padding: ClassVar[int] = 0

    @abstractmethod
    def cut(self, recording: Recording) -> Iterator[np.ndarray]:
        """Batches of inputs, with one window per row. Without an encoder, all rows have one shape."""

    def cut_copies(self, recording: Recording) -> Iterator[np.ndarray]:
        """Perturbed inputs, cached beside the others and used for training alone."""
        return iter(())

    def encoder(self, pretrained: bool = True) -> nn.Module | None:
        """Maps one batch from `cut` to windows of one shape. `pretrained=False` is for loading a saved model."""
        return None

    @property
    def arithmetic(self) -> Arithmetic:
        """What the encoder computes in on this machine's CPU. For int8 it must be a `kernels.HasKernels`."""
        return "float32"

    def weights_digest(self) -> str | None:
        """Identifies the encoder's weights for the cache, without building it."""
        return None

    def cached_as(self) -> FrontEnd:
        """A front end with the same `cut`, whose windows hold this one's. All that name it share one extraction."""
        return self

    def from_cached(self, windows: np.ndarray) -> np.ndarray:
        """This front end's windows, out of those of `cached_as()`."""
        return windows

    def windows(self, batches: Iterable[np.ndarray], encode: Encode | None) -> np.ndarray | None:
        encoded = [(encode(batch) if encode else batch).astype(self.dtype, copy=False) for batch in batches]
        return np.concatenate(encoded) if encoded else None


def copy_streams(content: np.ndarray, copies: int) -> list[np.random.Generator]:
    """One random stream for each perturbed copy. They follow from the take's content, so its name changes nothing."""
    checksum = zlib.crc32(content.tobytes())
    return [random_stream("perturbed copy", checksum, number) for number in range(copies)]
