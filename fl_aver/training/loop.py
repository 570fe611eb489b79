"""The one training loop, and the other passes that a network makes over examples."""

from collections.abc import Iterator, Mapping
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from fl_aver.branches.branch import Branch
from fl_aver.hashing import derive_seed
from fl_aver.tensors import Tensors
from fl_aver.training.examples import Examples
from fl_aver.training.machine import reproducibly
from fl_aver.training.plan import Training

_PASS_BATCH = 64


class Learner:
    """A branch's network on a device. It keeps nothing between calls, so all clients of a process share one."""

    def __init__(self, branch: Branch, classes: int, seed: int, threads: int, device: str) -> None:
        self.branch, self.classes, self.threads, self.device = branch, classes, threads, device
        with reproducibly(threads, seed):
            self.network = branch.network(classes)
        self.initial = self._weights()
        self.network.to(device)

    def descend(
        self, weights: Tensors, examples: Examples, epochs: int, seed: int, lr_scale: float = 1.0, proximal: float = 0.0
    ) -> tuple[Tensors, float]:
        """The weights after `epochs` passes with a new optimiser, and the mean loss on the way."""
        self._load(weights, training=True)
        parameters = [parameter for parameter in self.network.parameters() if parameter.requires_grad]
        anchors = [parameter.detach().clone() for parameter in parameters] if proximal else []
        optimizer = self._optimizer(parameters, self.branch.lr * lr_scale)
        shuffle = np.random.default_rng(seed)
        total = torch.zeros((), device=self.device)
        with reproducibly(self.threads, seed):
            for _ in range(epochs):
                order = shuffle.permutation(len(examples))
                for windows, labels in self._batches(examples, order, self.branch.batch_size):
                    loss = self.network.loss(self.network(windows), labels)
                    loss.backward()
                    for parameter, anchor in zip(parameters, anchors, strict=False):
                        if parameter.grad is not None:
                            parameter.grad.add_(parameter.detach() - anchor, alpha=proximal)
                    optimizer.step()
                    optimizer.zero_grad()
                    total += loss.detach() * len(labels)
        return self._weights(), total.item() / (epochs * len(examples))

    def scores(self, weights: Tensors, examples: Examples) -> np.ndarray:
        """One row of logits per window."""
        self._load(weights)
        with reproducibly(self.threads), torch.no_grad():
            scores = [self.network(windows) for windows, _ in self._in_order(examples)]
        return torch.cat(scores).cpu().numpy() if scores else np.empty((0, self.classes), np.float32)

    def embeddings(self, weights: Tensors, examples: Examples) -> np.ndarray:
        """The last hidden layer, averaged over each utterance's windows. An utterance with none gets zeros."""
        self._load(weights)
        means = np.zeros((len(examples.counts), 0), np.float32)
        with reproducibly(self.threads), torch.no_grad():
            for start, (windows, _) in zip(range(0, len(examples), _PASS_BATCH), self._in_order(examples), strict=True):
                hidden = self.network.embed(windows).cpu().numpy()
                if start == 0:
                    means = np.zeros((len(examples.counts), hidden.shape[1]), np.float32)
                for owner, row in zip(examples.owners[start : start + _PASS_BATCH], hidden, strict=True):
                    means[owner] += row / examples.counts[owner]
        return means

    def measure(self, weights: Tensors, stage: str, examples: Examples) -> Tensors:
        self._load(weights)
        totals: dict[str, Tensor] = {}
        with reproducibly(self.threads), torch.no_grad():
            # Large batches, since a stage's sums can be much larger than its input.
            for windows, labels in self._batches(examples, np.arange(len(examples)), 16 * _PASS_BATCH):
                for name, value in self.network.measure(stage, windows, labels).items():
                    totals[name] = totals[name] + value if name in totals else value
        return _arrays(totals)

    def absorb(self, weights: Tensors, stage: str, totals: Tensors) -> Tensors:
        self._load(weights)
        with reproducibly(self.threads), torch.no_grad():
            self.network.absorb(stage, {name: torch.tensor(v, device=self.device) for name, v in totals.items()})
        return self._weights()

    def _optimizer(self, parameters: list[torch.nn.Parameter], lr: float) -> torch.optim.Optimizer:
        decay = self.branch.weight_decay
        if self.branch.optimizer == "nadam":
            return torch.optim.NAdam(parameters, lr, weight_decay=decay, decoupled_weight_decay=True, foreach=True)
        if self.branch.optimizer == "sgd":
            return torch.optim.SGD(parameters, lr, weight_decay=decay)
        return torch.optim.AdamW(parameters, lr, weight_decay=decay, fused=True)

    def _in_order(self, examples: Examples) -> Iterator[tuple[Tensor, Tensor]]:
        return self._batches(examples, np.arange(len(examples)), _PASS_BATCH)

    def _batches(self, examples: Examples, order: np.ndarray, size: int) -> Iterator[tuple[Tensor, Tensor]]:
        for start in range(0, len(order), size):
            chosen = order[start : start + size]
            windows, labels = torch.from_numpy(examples.take(chosen)), torch.from_numpy(examples.labels[chosen])
            yield windows.to(self.device), labels.to(self.device)

    def _load(self, weights: Tensors, training: bool = False) -> None:
        """Tensors that `weights` lacks take their initial values."""
        merged = self.initial | weights
        self.network.load_state_dict({name: torch.tensor(array) for name, array in merged.items()})
        self.network.train(training)

    def _weights(self) -> Tensors:
        return _arrays(self.network.state_dict())


def _arrays(tensors: Mapping[str, Tensor]) -> Tensors:
    return {name: np.array(tensor.detach().cpu().numpy(), order="C") for name, tensor in tensors.items()}


_cached_learner = lru_cache(maxsize=4)(Learner)


def learner_for(training: Training, device: str) -> Learner:
    """Every arm and client of a seed and fold starts from the same weights."""
    seed = derive_seed("initial weights", training.seed, training.fold, training.name)
    return _cached_learner(training.branch, len(training.classes), seed, training.threads, device)
