"""A server's message, as the client that answers it sees it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from flwr.app import Context, RecordDict

from fl_aver.errors import describe_failure
from fl_aver.federation.job import Job
from fl_aver.federation.protection.ledger import Ledger
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.hashing import digest
from fl_aver.progress import console
from fl_aver.tensors import Tensors
from fl_aver.training.client import Client
from fl_aver.training.plan import Step


@dataclass(frozen=True)
class Request:
    client: Client
    job: Job
    fields: Mapping[str, Any]
    weights: Tensors
    safeguards: Safeguards | None = None
    context: Context = field(default_factory=lambda: Context(1, 1, {}, RecordDict(), {}))

    def given(self, weights: Tensors) -> Request:
        return replace(self, weights=weights)

    @contextmanager
    def hiding_failure(self) -> Iterator[None]:
        """For work that only some data could make fail. A real site tells its owner, and answers as if it had none."""
        try:
            yield
        except Exception as error:
            if not self.safeguards:
                raise
            console.print(f"Error, which the coordinator is not told of: {describe_failure(error) or repr(error)}")

    @property
    def step(self) -> Step:
        return Step(**self.fields["step"])

    @property
    def question(self) -> str:
        """Names the protected sum that the message belongs to. A step that is repeated asks the same."""
        return digest(self.job.training.joint_key, self.fields["kind"], self.step.number)

    @property
    def secret(self) -> str:
        """Unknown to the server, and fixed for a training. A simulated client's is its data, so that runs repeat."""
        training = self.job.training
        own = (self.ledger.secret(), training.joint_key) if self.safeguards else self.client.data_key(training)
        return digest(own, training.name, training.seed, training.fold, self.client.name)

    @cached_property
    def ledger(self) -> Ledger:
        """A site has one for good. A simulated client has one per training, which leaves the cache with it."""
        if self.safeguards:
            return Ledger(self.safeguards.folder, self.job, self.safeguards.minimum.allowance)
        return Ledger(self.client.private_store(self.job.training).folder, self.job)
