"""From a recording to an emotion, with the front ends, the vote and the fusion that training used."""

from collections.abc import Container, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from fl_aver.branches.joined import Joined
from fl_aver.features.front_end import BrokenMedia, Encode, FrontEnd, NoSignal, Recording
from fl_aver.features.remembering import Remembering
from fl_aver.inference.bundle import Bundle, SavedBranch, model_folder, read_bundle
from fl_aver.inference.packages import needing
from fl_aver.inference.presence import Check, finds_faces, person_in, require
from fl_aver.training.decision import among, decide, vote

Probabilities = dict[str, float]

_WINDOWS_PER_PASS = 32


@dataclass(frozen=True)
class SeveralFaces:
    count: int
    # The face that was read: left, top, width and height, as shares of the picture.
    read: tuple[float, ...]


@dataclass(frozen=True)
class Prediction:
    # By emotion, fused. Empty when no modality had a signal.
    probabilities: Probabilities
    # The probabilities of each modality that had a signal, and for each of the others the reason.
    branches: dict[str, Probabilities]
    no_signal: dict[str, str]
    several_faces: SeveralFaces | None = None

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
            **({"several_faces": asdict(self.several_faces)} if self.several_faces else {}),
        }


class Engine(Protocol):
    def encoder(self, saved: SavedBranch) -> Encode | None: ...

    def network(self, saved: SavedBranch, client: str) -> Encode: ...


@dataclass(frozen=True)
class _Scorer:
    front_end: FrontEnd
    needs: tuple[Check, ...]
    synthetic: bool
    encode: Encode | None
    network: Encode

    def read(self, recording: Recording) -> tuple[np.ndarray, np.ndarray]:
        """The windows, and the network's row for each."""
        with needing(f"The {self.front_end.modality} branch", otherwise=", or that package alone"):
            require(self.needs, recording, self.front_end, self.synthetic)
            windows = self.front_end.windows(self.front_end.cut(recording), self.encode)
        if windows is None:
            raise NoSignal(f"no {self.front_end.modality}")
        passes = np.split(windows, range(_WINDOWS_PER_PASS, len(windows), _WINDOWS_PER_PASS))
        return windows, np.concatenate([self.network(part) for part in passes])


class Predictor:
    """One client's model. It keeps nothing between calls."""

    def __init__(self, folder: Path, bundle: Bundle, engine: Engine, client: str, checked: bool = True) -> None:
        self.bundle, self.client, self.classes = bundle, client, bundle.classes
        self._scorers: dict[str, _Scorer] = {}
        self._fusions: dict[str, tuple[Joined, Encode]] = {}
        for name, saved in bundle.branches.items():
            if client not in saved.weights:
                continue
            network = engine.network(saved, client)
            if isinstance(saved.branch, Joined):
                self._fusions[name] = saved.branch, network
            else:
                needs = saved.needs if checked else ()
                front_end = bundle.front_end(saved, folder)
                self._scorers[name] = _Scorer(front_end, needs, bundle.synthetic, engine.encoder(saved), network)
        self.modalities = tuple(self._scorers)
        self._allowed = {
            name: np.isin(self.classes, saved.classes.get(client, self.classes))
            for name, saved in bundle.branches.items()
        }

    @cached_property
    def needs_face(self) -> bool:
        """Whether a picture without a face gives no signal, by a check or because the front end crops faces."""
        return any("face" in scorer.needs or finds_faces(scorer.front_end) for scorer in self._scorers.values())

    def predict(self, recording: Recording, absent: Mapping[str, str] | None = None) -> Prediction:
        """Raises `BrokenMedia` if it cannot be decoded. `absent` gives the reason for each modality to leave out."""
        voted, no_signal = {}, {name: reason for name, reason in (absent or {}).items() if name in self._scorers}
        rows: dict[str, dict[str, np.ndarray]] = {"windows": {}, "hidden": {}}
        recording = Remembering(recording)
        for name, scorer in self._scorers.items():
            if name in no_signal:
                continue
            try:
                rows["windows"][name], outputs = scorer.read(recording)
            except NoSignal as absence:
                no_signal[name] = str(absence)
                continue
            scores, rows["hidden"][name] = np.hsplit(outputs, [len(self.classes)])
            voted[name] = self._vote(name, scores)
        for name, (branch, network) in self._fusions.items():
            if len(window := branch.join(rows[branch.reads])):
                voted[name] = self._vote(name, network(window))
        if not voted:
            return Prediction({}, {}, no_signal)
        missing = np.full(len(self.classes), np.nan)
        rows_by_branch = {name: voted.get(name, missing)[None] for name in self.bundle.branches}
        fused = decide(self.bundle.fusion, rows_by_branch, self._allowed)
        branches = {name: self._named(voted[name]) for name in self.modalities if name in voted}
        return Prediction(self._named(fused["fused"][0]), branches, no_signal, self._several_faces(recording, voted))

    def _several_faces(self, recording: Remembering, read: Container[str]) -> SeveralFaces | None:
        person = person_in(recording, self._scorers["video"].front_end) if "video" in read else None
        return SeveralFaces(person.faces, person.box) if person and person.faces > 1 else None

    def _vote(self, branch: str, scores: np.ndarray) -> np.ndarray:
        if not np.isfinite(scores).all():
            raise BrokenMedia("its values are far out of range, so the model cannot score it; export it again")
        return vote(among(scores, self._allowed[branch]), np.array([len(scores)]), self.bundle.voting)[0]

    def _named(self, row: np.ndarray) -> Probabilities:
        return dict(zip(self.classes, row.tolist(), strict=True))


def load_model(path: Path | str, client: str | None = None, *, checked: bool = True, threads: int = 1) -> Predictor:
    """Opens a run folder, its model/ folder or an export.

    `checked=False` also scores recordings in which no voice or face is found, as far as the front ends accept them.
    """
    folder = model_folder(Path(path).expanduser())
    bundle = read_bundle(folder)
    client = bundle.default_client if client is None else bundle.known(client)
    return Predictor(folder, bundle, _engine(folder, bundle, threads), client, checked)


def _engine(folder: Path, bundle: Bundle, threads: int) -> Engine:
    if bundle.engine == "onnx":
        with needing("An exported model", "export", ", or onnxruntime alone"):
            from fl_aver.inference.onnx_engine import OnnxEngine

        return OnnxEngine(folder, bundle, threads)
    with needing("A run's own model", otherwise=", or use a folder from 'fl-aver export'"):
        from fl_aver.inference.torch_engine import TorchEngine

    return TorchEngine(folder, bundle, threads)
