"""The one training loop, and the other passes that a network makes over examples."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fl_aver.branches.branch import Branch
from fl_aver.gpu_array import GpuArray
from fl_aver.hashing import derive_seed
from fl_aver.processor import without_tf32
from fl_aver.tensors import Tensors
from fl_aver.training.batches import batches
from fl_aver.training.descent import Correction, Descent, Penalty
from fl_aver.training.examples import Examples
from fl_aver.training.graphed_descent import GraphedDescent
from fl_aver.training.machine import computing, drawing, give_dropout, reproducibly
from fl_aver.training.plan import Training

_PASS_BATCH = 64
_MEASURED_BYTES = 512 << 20


class Learner:
    """A branch's network on a device. It keeps nothing between calls, so all clients of a thread share one."""

    def __init__(self, branch: Branch, classes: int, seed: int, threads: int, device: str) -> None:
        self.branch, self.classes, self.threads, self.device = branch, classes, threads, device
        with reproducibly(threads, seed):
            self.network = branch.network(classes)
        self.initial = _arrays(self.network.state_dict())
        if device != "cpu":
            without_tf32()
        self._state = self.network.to(device).state_dict()
        self.parameters = dict(self.network.named_parameters())
        self._generator = torch.Generator(device)
        if self.network.static:
            give_dropout(self.network, self._generator)
        # A stream of its own lets the card overlap this client's kernels with another's.
        self._stream = None if device == "cpu" else torch.cuda.Stream()
        self._graphed: GraphedDescent | None = None

    def descend(
        self,
        weights: Tensors,
        examples: Examples,
        epochs: int,
        seed: int,
        lr_scale: float = 1.0,
        correction: Correction | None = None,
        penalty: Penalty | None = None,
        stays_on_gpu: bool = False,
    ) -> tuple[Tensors, float]:
        """The weights after `epochs` passes with a new optimiser, and the mean loss on the way.

        With `stays_on_gpu`, a GPU gives each float32 tensor as a `GpuArray`.
        """
        shuffle = np.random.default_rng(seed)
        with self._working():
            descent = self._descent(examples, self.branch.lr * lr_scale, correction, penalty)
            self._load(weights, training=True)
            descent.restart(seed)
            self._generator.manual_seed(seed)
            for _ in range(epochs):
                for batch in self._batches(examples, shuffle.permutation(len(examples)), self.branch.batch_size):
                    descent.step(*batch)
            # Reading the loss waits for this stream's last step, so the default stream may then copy the weights.
            loss = descent.total_loss.item() / (epochs * len(examples))
        return _gpu_arrays(self._tensors()) if stays_on_gpu and self._stream else self._weights(), loss

    def scores(self, weights: Tensors, examples: Examples) -> np.ndarray:
        """One row of logits per window."""
        with self.passing(weights):
            scores = [self.network(windows) for windows, _ in self._in_order(examples)]
            return torch.cat(scores).cpu().numpy() if scores else np.empty((0, self.classes), np.float32)

    def embeddings(self, weights: Tensors, examples: Examples) -> np.ndarray:
        """The last hidden layer, averaged over each utterance's windows. An utterance with none gets zeros."""
        means = np.zeros((len(examples.counts), 0), np.float32)
        with self.passing(weights):
            for start, (windows, _) in zip(range(0, len(examples), _PASS_BATCH), self._in_order(examples), strict=True):
                hidden = self.network.embed(windows).cpu().numpy()
                if start == 0:
                    means = np.zeros((len(examples.counts), hidden.shape[1]), np.float32)
                for owner, row in zip(examples.owners[start : start + _PASS_BATCH], hidden, strict=True):
                    means[owner] += row / examples.counts[owner]
        return means

    def measure(self, weights: Tensors, stage: str, examples: Examples) -> Tensors:
        totals: dict[str, Tensor] = {}
        with self.passing(weights):
            # Large batches, since a stage's sums can be much larger than its input.
            window = max((rows[:1].nbytes for rows in examples.windows), default=0)
            size = min(16 * _PASS_BATCH, _MEASURED_BYTES // (window + 1) + 1)
            for windows, labels in self._batches(examples, np.arange(len(examples)), size):
                for name, value in self.network.measure(stage, windows, labels).items():
                    totals[name] = totals[name] + value if name in totals else value
            return _arrays(totals)

    def absorb(self, weights: Tensors, stage: str, totals: Tensors) -> Tensors:
        with self.passing(weights):
            self.network.absorb(stage, {name: torch.tensor(v, device=self.device) for name, v in totals.items()})
            # A stage may have replaced some tensors, and a recording knows them by address.
            self.parameters, self._graphed = dict(self.network.named_parameters()), None
            self._state = self.network.state_dict()
            return self._weights()

    def known_classes(self, weights: Tensors) -> np.ndarray:
        with self.passing(weights):
            known = self.network.known_classes()
        return np.ones(self.classes, bool) if known is None else known.cpu().numpy()

    def _descent(
        self, examples: Examples, lr: float, correction: Correction | None, penalty: Penalty | None
    ) -> Descent:
        trained = {name: parameter for name, parameter in self.parameters.items() if parameter.requires_grad}
        # A recording would hold the tensors of an earlier round's correction or penalty.
        if self.device == "cpu" or not self.network.static or correction or penalty:
            return Descent(self.network, trained, self.branch, lr, correction, penalty)
        # A recording that fails takes the others' cuBLAS workspace with it, so none is kept until all have succeeded.
        graphed, self._graphed = self._graphed, None
        if graphed is None or graphed.lr != lr:
            graphed = GraphedDescent(self.network, trained, self.branch, lr)
        full = self.branch.batch_size
        for size in sorted({min(len(examples), full), len(examples) % full} - {0, *graphed.sizes}, reverse=True):
            graphed.record(*next(self._batches(examples, np.arange(size), size)))
        self._graphed = graphed
        return graphed

    @contextmanager
    def _working(self) -> Iterator[None]:
        if self._stream:
            self._stream.wait_stream(torch.cuda.default_stream())
        with computing(self.threads), nullcontext() if self._stream is None else torch.cuda.stream(self._stream):
            yield

    @contextmanager
    def passing(self, weights: Tensors) -> Iterator[None]:
        with self._working(), torch.no_grad():
            self._load(weights)
            with nullcontext() if self.network.static else drawing(0):
                yield

    def _in_order(self, examples: Examples) -> Iterator[tuple[Tensor, Tensor]]:
        return self._batches(examples, np.arange(len(examples)), _PASS_BATCH)

    def _batches(self, examples: Examples, order: np.ndarray, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        return batches(examples, order, size, self.device)

    def _load(self, weights: Tensors, training: bool = False) -> None:
        """Tensors that `weights` lacks take their initial values."""
        state = self._tensors()
        for name, array in (self.initial | weights).items():
            if name not in state or state[name].shape != array.shape:
                raise ValueError(f"The network has no tensor '{name}' of shape {array.shape}.")
            if self.device == "cpu":
                np.copyto(state[name].numpy(), array)
            else:
                state[name].copy_(array.tensor if isinstance(array, GpuArray) else torch.tensor(array))
        self.network.train(training)

    def _weights(self) -> Tensors:
        return _arrays(self._tensors())

    def _tensors(self) -> Mapping[str, Tensor]:
        """Listing them takes a twentieth of a small client's time. Only a buffer can be replaced by a step."""
        return self._state if self._state.keys() == self.parameters.keys() else self.network.state_dict()


def _arrays(tensors: Mapping[str, Tensor]) -> Tensors:
    if not any(tensor.is_cuda for tensor in tensors.values()):
        return {name: tensor.numpy().copy() for name, tensor in tensors.items()}
    # Copies that do not block go to pinned memory, which a GPU fills several times faster.
    copies = {name: tensor.detach().to("cpu", copy=True, non_blocking=True) for name, tensor in tensors.items()}
    torch.cuda.current_stream().synchronize()
    return {name: np.asarray(copy.numpy(), order="C") for name, copy in copies.items()}


def _gpu_arrays(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {
        name: GpuArray(tensor.clone()) if tensor.dtype == torch.float32 else tensor.to("cpu", copy=True).numpy()
        for name, tensor in tensors.items()
    }


class _OfThisThread(threading.local):
    def __init__(self) -> None:
        self.learner = lru_cache(maxsize=4)(Learner)


_cached = _OfThisThread()
_initial_seed = cache(partial(derive_seed, "initial weights"))


def learner_for(training: Training, device: str) -> Learner:
    """Every arm and client of a seed and fold starts from the same weights."""
    seed = _initial_seed(training.seed, training.fold, training.name)
    return _cached.learner(training.branch, len(training.classes), seed, training.threads, device)
