"""What a branch's network provides."""

from collections.abc import Callable, Mapping
from typing import ClassVar

from torch import Tensor, nn


class Network(nn.Module):
    """Maps a batch of windows, in the type that the front end caches, to one score per class.

    A network that needs statistics of the training data (a normaliser, class weights, a closed-form head) declares
    `stages`. Before any gradient step, each stage's `measure` is summed over all batches of all clients, and the
    totals are given to `absorb`, which stores what it learns in parameters or buffers.
    """

    head: nn.Module
    stages: tuple[str, ...] = ()
    # The statistics that only the "head" or only the "normalisation" needs. Where that part is private they are not
    # sent, and the server's `absorb` must do without them.
    serves: ClassVar[Mapping[str, str]] = {}
    # A promise that lets clients run fully in parallel and from a CUDA graph: every batch of one size goes through the
    # same tensor operations, Python reads no tensor's value, and only `nn.Dropout` modules draw random numbers.
    static: bool = False

    def embed(self, windows: Tensor) -> Tensor:
        """The last hidden layer."""
        raise NotImplementedError

    def forward(self, windows: Tensor) -> Tensor:
        return self.head(self.embed(windows))

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return nn.functional.cross_entropy(scores, labels)

    def known_classes(self) -> Tensor | None:
        """Which classes it has seen examples of, if its stages told it."""
        return None

    def borrow(self, encoder: Callable[[], Mapping[str, Tensor]]) -> None:
        """Takes from a saved model's encoder the frozen tensors that it runs, but neither saves nor sends."""

    def measure(self, stage: str, windows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        raise NotImplementedError

    def absorb(self, stage: str, totals: Mapping[str, Tensor]) -> None:
        raise NotImplementedError
