"""Gradient steps, one at a time and on any device."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.nadam import nadam

from fl_aver.branches.branch import Branch
from fl_aver.models.network import Network
from fl_aver.training.machine import drawing

# Takes a parameter's name, the parameter and its gradient, and gives the gradient to step with.
Correction = Callable[[str, Tensor, Tensor], Tensor]
# Takes the trained parameters by name, and gives a number to add to the loss.
Penalty = Callable[[Mapping[str, Tensor]], Tensor]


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
