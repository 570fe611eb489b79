"""FedNova: Wang et al., "Tackling the Objective Inconsistency Problem in Heterogeneous Federated Optimization"."""

from collections.abc import Iterable

import numpy as np

from fl_aver.federation.strategies.sides import ClientRound, ServerRound
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.federation.updates import Update, weighted_mean
from fl_aver.settings import settings
from fl_aver.tensors import Tensors


@settings
class FedNova(Strategy):
    """Averages the clients' changes per step, so that one that takes more steps does not count twice for its size.

    This is the paper's rule for plain SGD, in which all of a client's steps weigh the same.
    """

    def train(self, client: ClientRound) -> Update:
        update = client.descend()
        per_step = {name: update.change[name] / client.steps for name in client.parameters}
        return update._replace(change=update.change | per_step, extra={"steps": np.array(client.steps, np.float32)})

    def expected_extra(self, server: ServerRound) -> Tensors:
        return {"steps": np.zeros((), np.float32)}

    def aggregate(self, server: ServerRound, updates: Iterable[Update]) -> Tensors:
        mean = weighted_mean(updates)
        return mean.change | {name: mean.extra["steps"] * mean.change[name] for name in server.parameters}
