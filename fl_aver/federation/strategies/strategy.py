"""FedAvg, which is also the base of every strategy, and FedProx."""

from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

from fl_aver.federation.strategies.sides import ClientRound, ServerRound
from fl_aver.federation.updates import Update, weighted_mean
from fl_aver.settings import NonNegative, Plugin, settings
from fl_aver.tensors import Tensors


@settings
class Strategy(Plugin):
    """FedAvg. A strategy is a whole algorithm: `train` runs on the clients, and the other methods on the server.

    The server's side sees only checked, real-valued updates, in client order. Under secure aggregation it gets a
    single update, which is the weighted mean of all.
    """

    # Whether the server's side needs more than that mean.
    inspects_updates: ClassVar[bool] = False

    def configure(self, server: ServerRound) -> Mapping[str, Mapping[str, Any]]:
        """Gives those of `server.clients` that are to train, each with the JSON data that it gets as `config`."""
        return {name: {} for name in server.clients}

    def broadcast(self, server: ServerRound) -> Tensors:
        """Gives the tensors that go to every client beside the model, as its `received`."""
        return {}

    def train(self, client: ClientRound) -> Update:
        """Gives a client's update."""
        return client.descend()

    def expected_extra(self, server: ServerRound) -> Tensors:
        """Gives tensors with the names, shapes and types that an update's `extra` must have."""
        return {}

    def aggregate(self, server: ServerRound, updates: Iterable[Update]) -> Tensors:
        """Gives the change to add to the model. `updates` can be read once. By default: `combine`, then `advance`."""
        change = self.combine(updates)
        if of_parameters := {name: change[name] for name in server.parameters}:
            of_parameters, server.memory = self.advance(server.number, of_parameters, server.memory)
        return change | of_parameters

    def combine(self, updates: Iterable[Update]) -> Tensors:
        """Gives one change for the clients' updates."""
        return weighted_mean(updates).change

    def advance(self, round: int, change: Tensors, memory: Tensors) -> tuple[Tensors, Tensors]:
        """The server optimiser: the step to take and its new memory. Buffers, such as variances, never come here."""
        return change, memory

    @property
    def has_client_side(self) -> bool:
        return type(self).train is not Strategy.train

    @property
    def only_averages(self) -> bool:
        """Whether it is FedAvg up to the server's optimiser, so that a node may answer for many clients at once."""
        methods = "configure", "broadcast", "train", "expected_extra", "aggregate", "combine"
        return all(getattr(type(self), name) is getattr(Strategy, name) for name in methods)

    @property
    def modules(self) -> list[str]:
        """The modules that it runs without importing them, whose source belongs in the cache key."""
        return []


@settings
class FedProx(Strategy):
    """Li et al., "Federated Optimization in Heterogeneous Networks": clients are pulled towards the global model."""

    mu: NonNegative = 0.01

    def train(self, client: ClientRound) -> Update:
        if not self.mu:
            return client.descend()
        start = client.on_device(client.start)
        return client.descend(lambda name, parameter, gradient: gradient.add(parameter - start[name], alpha=self.mu))
