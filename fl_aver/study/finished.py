"""A study's finished trainings, and where each client's models are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from fl_aver.study.config import Study
from fl_aver.study.jobs import Place
from fl_aver.training.client import Client
from fl_aver.training.plan import Training


@dataclass(frozen=True)
class Finished:
    study: Study
    trainings: Mapping[Place, Sequence[Training]]
    clients: Sequence[Client]
    pooled: Client | None = None
    _files: dict[tuple[Place, str, str], tuple[Path, ...]] = field(default_factory=dict, init=False, repr=False)

    def present(self, place: Place) -> list[Client]:
        return [client for client in self.clients if (place.seed, place.fold) in client.holdings]

    def model_holder(self, place: Place, client: Client) -> Client:
        return self.pooled if self.pooled and place.arm == "centralized" else client

    def model_files(self, place: Place, client: Client, training: Training) -> tuple[Path, ...]:
        """Looked up once for each holder, since the pooled one goes through the whole corpus to answer."""
        holder = self.model_holder(place, client)
        if (key := (place, holder.name, training.name)) not in self._files:
            self._files[key] = tuple(holder.model_files(training))
        return self._files[key]

    @property
    def showcase(self) -> Place:
        """The place whose model is handed over: the first seed and fold, so no score chooses it."""
        preference = ("federated", "centralized", "local")
        return min(self.trainings, key=lambda place: preference.index(place.arm))
