"""SCAFFOLD: Karimireddy et al., "Stochastic Controlled Averaging for Federated Learning", algorithm 1."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from fl_aver.federation.strategies.sides import ClientRound, ServerRound
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.federation.updates import Update, weighted_mean
from fl_aver.settings import Positive, settings
from fl_aver.tensors import Tensors

if TYPE_CHECKING:
    from torch import Tensor


@settings
class Scaffold(Strategy):
    """Each client's gradient is moved by the difference between the federation's control variate and its own.

    A client's next variate is the mean of its round's gradients. With plain SGD that is the paper's option II, and
    unlike that formula it stays a gradient under any optimiser. As in the paper, clients weigh the same.
    """

    lr: Positive = 1.0

    def broadcast(self, server: ServerRound) -> Tensors:
        return server.memory or _zeros(server.parameters)

    def train(self, client: ClientRound) -> Update:
        own = client.state or _zeros(client.parameters)
        drift = client.on_device({name: client.received[name] - own[name] for name in own})
        sums = client.on_device(_zeros(own))

        def corrected(name: str, _parameter: Tensor, gradient: Tensor) -> Tensor:
            if name not in drift:  # It is private.
                return gradient
            sums[name] += gradient
            return gradient + drift[name]

        update = client.descend(corrected)
        client.state = {name: (total / client.steps).cpu().numpy() for name, total in sums.items()}
        return update._replace(examples=1, extra={name: client.state[name] - own[name] for name in own})

    def expected_extra(self, server: ServerRound) -> Tensors:
        return server.parameters

    def aggregate(self, server: ServerRound, updates: Iterable[Update]) -> Tensors:
        mean = weighted_mean(updates)
        share = len(mean.clients) / server.population
        server.memory = {name: array + share * mean.extra[name] for name, array in self.broadcast(server).items()}
        return mean.change | {name: self.lr * mean.change[name] for name in server.parameters}


def _zeros(like: Tensors) -> Tensors:
    return {name: np.zeros_like(array) for name, array in like.items()}
