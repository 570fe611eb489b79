"""One round, as a strategy sees it on the server and on a client."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from fl_aver.federation.updates import Update, change_between
from fl_aver.tensors import Tensors
from fl_aver.training.plan import Step, Training

if TYPE_CHECKING:
    from torch import Tensor

    from fl_aver.training.client import Client
    from fl_aver.training.descent import Correction, Penalty


@dataclass
class ServerRound:
    """What the server knows in a round.

    Attributes:
        number: The round, from 1.
        parameters: The shared parameters as the round begins. Buffers, such as BatchNorm's, are not among them.
        memory: The strategy's own tensors. They start empty, may be changed or replaced, and are checkpointed.
        clients: The names of the clients that were sampled.
        population: How many clients could have been.
        training: The training that the round belongs to.
    """

    number: int
    parameters: Tensors
    memory: Tensors
    clients: Sequence[str]
    population: int
    training: Training


@dataclass
class ClientRound:
    """What a client knows in a round, and its means to train.

    Attributes:
        shared: The shared tensors as the round begins.
        received: What the strategy's `broadcast` gave.
        config: What its `configure` gave for this client.
        state: The strategy's own tensors at this client. They start empty, may be changed or replaced, and are
            checkpointed. What was stored in a round whose update the server did not use is forgotten.
    """

    client: Client
    training: Training
    step: Step
    shared: Tensors
    received: Tensors = field(default_factory=dict)
    config: Mapping[str, Any] = field(default_factory=dict)
    state: Tensors = field(default_factory=dict)
    # Whether `descend` may give each change as a `GpuArray`. A strategy of a user's own always gets NumPy's arrays.
    _stays_on_gpu: bool = False

    @cached_property
    def parameters(self) -> Tensors:
        """The shared parameters as the round begins, without the buffers."""
        names = self.client.learner(self.training).parameters
        return {name: array for name, array in self.shared.items() if name in names}

    @property
    def start(self) -> Tensors:
        """All tensors of the network as the round begins, the client's private ones too."""
        initial = self.client.learner(self.training).initial
        return initial | self.client.with_private(self.training, self.step.number - 1, self.shared)

    @cached_property
    def steps(self) -> int:
        """How many gradient steps `descend` takes."""
        examples = len(self.client.shared_examples(self.training, "train"))
        return self.training.local_epochs * math.ceil(examples / self.training.branch.batch_size)

    def on_device(self, arrays: Mapping[str, np.ndarray]) -> dict[str, Tensor]:
        """Copies of `arrays` as PyTorch tensors, on the device that trains."""
        import torch

        return {name: torch.tensor(array, device=self.client.workspace.device) for name, array in arrays.items()}

    def descend(self, correction: Correction | None = None, penalty: Penalty | None = None) -> Update:
        """Trains for the round's local epochs, from the weights that the round began with.

        Args:
            correction: Takes a parameter's name, the parameter and its gradient, and gives the gradient to step with.
            penalty: Takes the trained parameters by name, and gives a number to add to each batch's loss.

        Returns:
            The change in the shared tensors, weighted by the client's number of training windows.
        """
        weights, loss, examples = self.client.train(
            self.training, self.step, self.shared, correction, penalty, self._stays_on_gpu
        )
        return Update(change_between(self.shared, weights, self.client.update_scale), examples, metrics={"loss": loss})
