"""A server's message, as the client that answers it sees it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fl_aver.federation.job import Job
from fl_aver.federation.protection.ledger import Ledger
from fl_aver.federation.protection.minimum import Safeguards
from fl_aver.hashing import digest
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

    @property
    def step(self) -> Step:
        return Step(**self.fields["step"])

    @property
    def question(self) -> str:
        """Names the protected sum that the message belongs to. A step that is repeated asks the same."""
        return digest(self.job.training.joint_key, self.fields["kind"], self.step.number)

    @property
    def ledger(self) -> Ledger:
        """A site has one for good. A simulated client has one per training, which leaves the cache with it."""
        if self.safeguards:
            return Ledger(self.safeguards.folder, self.job, self.safeguards.minimum.allowance)
        return Ledger(self.client.private_store(self.job.training).folder, self.job)
