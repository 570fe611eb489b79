"""Gradient steps: one at a time on any device, or replayed from a CUDA graph."""

import weakref
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.nadam import nadam

from fl_aver.branches.branch import Branch
from fl_aver.models.network import Network
from fl_aver.training.machine import drawing, generator_lock

# Takes a parameter's name, the parameter and its gradient, and gives the gradient to step with.
Correction = Callable[[str, Tensor, Tensor], Tensor]
# Takes the trained parameters by name, and gives a number to add to the loss.
Penalty = Callable[[Mapping[str, Tensor]], Tensor]

# By the stream that it was recorded on: each CUDA graph, and its owner for as long as that lives.
_recordings: dict[int, tuple[weakref.ref[GraphedDescent], torch.cuda.CUDAGraph]] = {}


@dataclass(eq=False)
class Descent:
    """A network with its optimiser.

    It calls PyTorch's optimisers as functions, since their classes import the compiler, which takes seconds.
    """

    network: Network
    trained: Mapping[str, Tensor]
    branch: Branch
    lr: float
    correction: Correction | None = None
    penalty: Penalty | None = None

    def __post_init__(self) -> None:
        self.names, self.parameters = list(self.trained), list(self.trained.values())
        self.total_loss = self.parameters[0].new_zeros(())
        # For each parameter: the two moments, the number of steps, and Nadam's product of momenta.
        self._states = [
            () if self.branch.optimizer == "sgd" else (torch.empty_like(p), torch.empty_like(p), *p.new_empty(2))
            for p in self.parameters
        ]
        self._seed = 0

    def restart(self, seed: int) -> None:
        """Forgets earlier steps."""
        self._seed = seed
        self.total_loss.zero_()
        for state in self._states:
            for tensor, value in zip(state, (0, 0, 0, 1), strict=False):
                tensor.fill_(value)

    def step(self, windows: Tensor, labels: Tensor) -> None:
        loss = self._loss(windows, labels)
        objective = loss + self.penalty(self.trained) if self.penalty else loss
        gradients = torch.autograd.grad(objective, self.parameters, allow_unused=True)
        with torch.no_grad():
            self._update({index: gradient for index, gradient in enumerate(gradients) if gradient is not None})
            self.total_loss.add_(loss, alpha=len(labels))

    def _loss(self, windows: Tensor, labels: Tensor) -> Tensor:
        self._seed += 1
        with nullcontext() if self.network.static else drawing(self._seed):
            return self.network.loss(self.network(windows), labels)

    def _update(self, used: dict[int, Tensor]) -> None:
        parameters = [self.parameters[index] for index in used]
        if self.correction:
            used = {i: self.correction(self.names[i], self.parameters[i], gradient) for i, gradient in used.items()}
        # The fused kernel walks memory, so a gradient must be laid out like its parameter.
        gradients = [
            gradient if gradient.stride() == parameter.stride() else torch.empty_like(parameter).copy_(gradient)
            for parameter, gradient in zip(parameters, used.values(), strict=True)
        ]
        decay = self.branch.weight_decay
        if self.branch.optimizer == "sgd":
            for parameter, gradient in zip(parameters, gradients, strict=True):
                parameter.sub_(gradient.add(parameter, alpha=decay) if decay else gradient, alpha=self.lr)
            return
        means, squares, steps, products = map(list, zip(*(self._states[index] for index in used), strict=True))
        moments = (parameters, gradients, means, squares)
        common: dict = {"lr": self.lr, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "maximize": False}
        common |= {"weight_decay": decay, "capturable": parameters[0].is_cuda}
        common["decoupled_weight_decay"] = self.branch.optimizer != "adam"
        if self.branch.optimizer == "nadam":
            nadam(*moments, products, steps, foreach=True, momentum_decay=4e-3, **common)
        else:
            adam(*moments, [], steps, fused=True, amsgrad=False, **common)


class GraphedDescent(Descent):
    """For a static network on a GPU. Python launches kernels far more slowly than the card runs them, so a step on a
    full batch is recorded once and replayed. Recording takes steps, so load the weights afterwards.
    """

    def record(self, windows: Tensor, labels: Tensor, generator: torch.Generator) -> None:
        self._windows, self._labels = windows.clone(), labels.clone()
        self._graph = torch.cuda.CUDAGraph()
        # Later releases register it by themselves, and deprecate the call.
        if hasattr(self._graph, "register_generator_state"):
            self._graph.register_generator_state(generator)
        self.restart(0)
        stream = self._own_stream()
        stream.wait_stream(torch.cuda.current_stream())
        with generator_lock, torch.cuda.stream(stream), torch.autograd.set_multithreading_enabled(False):
            super().step(self._windows, self._labels)
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                super().step(self._windows, self._labels)
            finally:
                self._graph.capture_end()
            stream.synchronize()

    def _own_stream(self) -> torch.cuda.Stream:
        """One on which no live graph was recorded. Graphs of one stream share a cuBLAS workspace, and destroying
        either frees it (pytorch#193402). PyTorch hands out the same few streams over and over.
        """
        with generator_lock:
            for number, (owner, graph) in list(_recordings.items()):
                if owner() is None:
                    graph.reset()
                    del _recordings[number]
            # High-priority streams come from a pool of their own, so no other thread's work ends up in the recording.
            for stream in (torch.cuda.Stream(priority=-1) for _ in range(len(_recordings) + 1)):
                if stream.cuda_stream not in _recordings:
                    _recordings[stream.cuda_stream] = (weakref.ref(self), self._graph)
                    return stream
        raise RuntimeError(f"{len(_recordings)} CUDA graphs are alive, and no stream is left for another.")

    def step(self, windows: Tensor, labels: Tensor) -> None:
        if len(labels) != len(self._labels):
            with torch.autograd.set_multithreading_enabled(False):
                return super().step(windows, labels)
        self._windows.copy_(windows)
        self._labels.copy_(labels)
        # A replay consults the default generator, which another thread's recording claims.
        with generator_lock:
            self._graph.replay()

    def _loss(self, windows: Tensor, labels: Tensor) -> Tensor:
        rounded = self.branch.precision == "auto" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast("cuda", torch.bfloat16, enabled=rounded, cache_enabled=False):
            return super()._loss(windows, labels)
