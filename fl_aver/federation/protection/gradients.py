"""The sum of the units' clipped gradients.

The network is in evaluation mode, so normalisation layers use the statistics that they started with, never those of a
batch or of the client. No unit's gradient depends on any other unit.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from fl_aver.corpus.utterance import grouped
from fl_aver.federation.protection.units import Units, clipping_factor
from fl_aver.models.network import Network
from fl_aver.tensors import Tensors

# A unit also adds this to a count, and its gradient is shorter to make room.
COUNT, COUNTED = "units", 0.1
_ROOM = (1 - COUNTED**2) ** 0.5
_BATCH = 256
_GRADIENT_BATCH = 32
# As many as a take has with its perturbed copies.
_FEW_WINDOWS = 32


def trainable(network: Network) -> dict[str, nn.Parameter]:
    return {name: parameter for name, parameter in network.named_parameters() if parameter.requires_grad}


def is_linear(network: Network) -> bool:
    plain = isinstance(network.head, nn.Linear) and type(network).forward is Network.forward
    return plain and trainable(network).keys() == {"head.weight", "head.bias"}


def clipped_gradients(network: Network, units: Units, longest: float) -> Tensors:
    totals = {name: torch.zeros_like(parameter, dtype=torch.float64) for name, parameter in trainable(network).items()}
    linear = is_linear(network)
    for size, alike in grouped(units.windows, len).items():
        if linear and size <= _FEW_WINDOWS:
            for batch in units.batches(np.concatenate(alike), _BATCH // size * size):
                _add_small_units(totals, network, *batch, size, longest)
        else:
            for indices in alike:
                _add_unit(totals, network, units, indices, longest)
    sums = {name: _ROOM * total.cpu().numpy() for name, total in totals.items()}
    return sums | {COUNT: np.array([COUNTED * len(units.windows)])}


def _add_unit(totals: dict[str, Tensor], network: Network, units: Units, indices: np.ndarray, longest: float) -> None:
    parameters = list(trainable(network).values())
    gradients: list[Tensor] = []
    for windows, labels in units.batches(indices, _GRADIENT_BATCH):
        with _differentiable(network):
            loss = network.loss(network(windows), labels) * len(labels) / len(indices)
            parts = torch.autograd.grad(loss, parameters, materialize_grads=True)
        gradients = [whole + part for whole, part in zip(gradients, parts, strict=True)] if gradients else list(parts)
    length = float(sum(gradient.square().sum() for gradient in gradients)) ** 0.5
    if factor := clipping_factor(length, longest):
        for total, gradient in zip(totals.values(), gradients, strict=True):
            total.add_(gradient, alpha=factor)


@contextmanager
def _differentiable(network: Network) -> Iterator[None]:
    """cuDNN has no gradient for a recurrent layer in evaluation mode. They keep nothing between examples."""
    with torch.enable_grad(), ExitStack() as stack:
        for module in network.modules():
            if isinstance(module, nn.RNNBase):
                stack.callback(module.train().eval)
        yield


def _add_small_units(
    totals: dict[str, Tensor], network: Network, windows: Tensor, labels: Tensor, size: int, longest: float
) -> None:
    """For units of `size` windows each. A linear head's gradient is a sum of outer products of inputs and errors, so
    its length follows from their inner products.
    """
    features = network.embed(windows)
    scores = network.head(features).requires_grad_()
    with torch.enable_grad():
        # Mapped over the windows, so that no loss can weigh one window by the others.
        losses = torch.vmap(network.loss)(scores[:, None], labels[:, None])
        (errors,) = torch.autograd.grad(losses.sum(), scores)
    # In 32 bits, a tiny error times a huge input could pass for a length of zero.
    errors, features = errors.double() / size, features.to(torch.float64, copy=True)
    unit_errors, unit_features = errors.unflatten(0, (-1, size)), features.unflatten(0, (-1, size))
    terms = (unit_errors @ unit_errors.mT) * (unit_features @ unit_features.mT + 1)
    # Terms may cancel, and rounding must never make a gradient look shorter than it is.
    lengths = (terms.sum(dim=(1, 2)) + 1e-10 * terms.abs().sum(dim=(1, 2))).sqrt()
    factors = lengths.new_tensor([clipping_factor(length, longest) for length in lengths.tolist()])
    errors = errors.nan_to_num(0, 0, 0) * factors.repeat_interleave(size)[:, None]
    totals["head.weight"] += errors.T @ features.nan_to_num_(0, 0, 0)
    totals["head.bias"] += errors.sum(dim=0)
