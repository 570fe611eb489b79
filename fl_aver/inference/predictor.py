"""From a recording to an emotion, with the front ends, the vote and the fusion that training used."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fl_aver.errors import UserError, suggestion
from fl_aver.features.front_end import Encode, FrontEnd, NoSignal, Recording
from fl_aver.inference.bundle import Bundle, SavedBranch, model_folder, read_bundle
from fl_aver.inference.presence import Check, require
from fl_aver.training.decision import softmax, vote

Probabilities = dict[str, float]

_WINDOWS_PER_PASS = 32


@dataclass(frozen=True)
class Prediction:
    # By emotion, fused. Empty when no modality had a signal.
    probabilities: Probabilities
    # The probabilities of each modality that had a signal, and for each of the others the reason.
    branches: dict[str, Probabilities]
    no_signal: dict[str, str]

    @property
    def emotion(self) -> str | None:
        return max(self.probabilities, key=self.probabilities.__getitem__, default=None)

    @property
    def modalities(self) -> list[str]:
        return list(self.branches)

    def as_json(self) -> dict[str, Any]:
        return {
            "emotion": self.emotion,
            "probabilities": self.probabilities,
            "modalities": self.modalities,
            "branches": self.branches,
            "no_signal": self.no_signal,
        }


class Engine(Protocol):
    def encoder(self, saved: SavedBranch) -> Encode | None: ...

    def network(self, saved: SavedBranch, client: str) -> Encode: ...


@dataclass(frozen=True)
class _Scorer:
    front_end: FrontEnd
    needs: tuple[Check, ...]
    encode: Encode | None
    network: Encode

    def probabilities(self, recording: Recording) -> np.ndarray:
        """One row per window. Each batch is scored as it is cut, so the windows are never all in memory."""
        require(self.needs, recording)
        scores = []
        for batch in self.front_end.cut(recording):
            for start in range(0, len(batch), _WINDOWS_PER_PASS):
                windows = self.front_end.windows([batch[start : start + _WINDOWS_PER_PASS]], self.encode)
                assert windows is not None
                scores.append(self.network(windows))
        if not scores:
            raise NoSignal(f"no {self.front_end.modality}")
        return softmax(np.concatenate(scores))


class Predictor:
    """One client's model. It keeps nothing between calls."""

    def __init__(self, bundle: Bundle, engine: Engine, client: str, checked: bool = True) -> None:
        self.bundle, self.client, self.classes = bundle, client, bundle.classes
        self._scorers = {
            name: _Scorer(
                saved.branch.front_end(),
                saved.needs if checked else (),
                engine.encoder(saved),
                engine.network(saved, client),
            )
            for name, saved in bundle.branches.items()
            if client in saved.weights
        }
        self.modalities = tuple(self._scorers)

    def predict(self, recording: Recording) -> Prediction:
        """Raises `BrokenMedia` if the recording cannot be decoded."""
        voted, no_signal = {}, {}
        for name, scorer in self._scorers.items():
            try:
                windows = scorer.probabilities(recording)
                voted[name] = vote(windows, np.array([len(windows)]), self.bundle.voting)[0]
            except NoSignal as absence:
                no_signal[name] = str(absence)
        return self.decide(voted, no_signal)

    def decide(self, voted: Mapping[str, np.ndarray], no_signal: Mapping[str, str]) -> Prediction:
        """Fuses the probabilities of the branches that had a signal."""
        if not voted:
            return Prediction({}, {}, dict(no_signal))
        missing = np.full(len(self.classes), np.nan)
        fused = self.bundle.fusion.fuse({name: voted.get(name, missing)[None] for name in self.bundle.branches})
        branches = {name: self._named(row) for name, row in voted.items()}
        return Prediction(self._named(fused["fused"][0]), branches, dict(no_signal))

    def _named(self, row: np.ndarray) -> Probabilities:
        return dict(zip(self.classes, row.tolist(), strict=True))


def load_model(path: Path | str, client: str | None = None, *, checked: bool = True, threads: int = 1) -> Predictor:
    """Opens a run folder, its model/ folder or an export.

    `checked=False` also scores recordings in which no voice or face is found, as far as the front ends accept them.
    """
    folder = model_folder(Path(path).expanduser())
    bundle = read_bundle(folder)
    if client is not None and client not in bundle.clients:
        raise UserError(f"This model has no client '{client}'. {suggestion(client, bundle.clients)}")
    return Predictor(bundle, _engine(folder, bundle, threads), client or bundle.default_client, checked)


def _engine(folder: Path, bundle: Bundle, threads: int) -> Engine:
    from fl_aver.inference.torch_engine import TorchEngine

    return TorchEngine(folder, bundle, threads)
