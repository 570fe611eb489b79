"""A study's finished trainings, and where each client's models are."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fl_aver.corpus.holdings import REFIT
from fl_aver.study.config import Study
from fl_aver.study.jobs import DELIVERED, Place
from fl_aver.training.calibration import calibration_of
from fl_aver.training.client import Client
from fl_aver.training.plan import Training


@dataclass(frozen=True)
class Finished:
    study: Study
    trainings: Mapping[Place, Sequence[Training]]
    clients: Sequence[Client]
    pooled: Client | None = None
    # Those that clients made together. Any other is made by its client when it is needed.
    calibrations: Mapping[Place, Training] = field(default_factory=dict)
    _files: dict[tuple[Place, str, str], tuple[Path, ...]] = field(default_factory=dict, init=False, repr=False)
    _known: dict[tuple[Path, ...], np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @property
    def scored(self) -> list[Place]:
        return [place for place in self.trainings if place.fold != REFIT]

    def present(self, place: Place) -> list[Client]:
        """The clients that use this place's models."""
        present = [client for client in self.clients if (place.seed, place.fold) in client.holdings]
        return [client for client in present if place.without in ("", client.name)]

    def model_holder(self, place: Place, client: Client) -> Client:
        return self.pooled if self.pooled and place.arm == "centralized" else client

    def model_files(self, place: Place, client: Client, training: Training) -> tuple[Path, ...]:
        """Looked up once for each holder, since the pooled one goes through the whole corpus to answer."""
        holder = self.model_holder(place, client)
        if (key := (place, holder.name, training.name)) not in self._files:
            self._files[key] = tuple(holder.model_files(training))
        return self._files[key]

    def allowed_classes(self, place: Place, client: Client, training: Training) -> np.ndarray:
        """A mask of the classes that the client uses, and that its model has seen."""
        if not (files := self.model_files(place, client, training)):
            return client.used_classes(training)
        if files not in self._known:
            self._known[files] = self.model_holder(place, client).known_classes(training)
        return self._known[files] & client.used_classes(training)

    def temperatures(self, place: Place, client: Client) -> dict[str, float]:
        """By modality and for `fused`. Empty where the client's model cannot be calibrated."""
        holder, sources = self.model_holder(place, client), self.trainings[place]
        if (training := self.calibrations.get(place)) is None:
            if (training := calibration_of(sources, self.study.fusion, self.study.voting)) is None:
                return {}
            holder.train_alone(training)
        found = holder.weights(training).get("temperatures")
        return {} if found is None else dict(zip([*(s.name for s in sources), "fused"], found.tolist(), strict=True))

    @property
    def showcase(self) -> Place:
        """The first seed and fold of the arm that the study is about."""
        return min(self.scored, key=lambda place: DELIVERED.index(place.arm))

    @property
    def delivered(self) -> Place:
        """The place whose model is handed over: the refit, if there is one."""
        return next((place for place in self.trainings if place.fold == REFIT), None) or self.showcase
