"""From a recording to an emotion, with the front ends, the vote and the fusion that training used."""

from collections.abc import Container, Iterable, Mapping
from copy import copy
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np

from fl_aver.branches.joined import Joined
from fl_aver.features.front_end import BrokenMedia, Encode, FrontEnd, NoSignal, Recording
from fl_aver.features.parallel import in_order
from fl_aver.features.remembering import Remembering
from fl_aver.inference.bundle import Bundle, SavedBranch, model_folder, read_bundle
from fl_aver.inference.enrolment import Enrolment, enrolment_from
from fl_aver.inference.packages import needing
from fl_aver.inference.presence import Check, finds_faces, person_in, require
from fl_aver.training.decision import among, calibrated, decide, vote

Probabilities = dict[str, float]
# By modality, those of one take.
Windows = dict[str, np.ndarray]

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
    # The modalities whose input is far from all that the model was trained on. Their confidence is lowered.
    unfamiliar: tuple[str, ...] = ()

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
            **({"unfamiliar": list(self.unfamiliar)} if self.unfamiliar else {}),
        }


class Engine(Protocol):
    def encoder(self, saved: SavedBranch) -> Encode | None: ...

    def network(self, saved: SavedBranch, client: str) -> Encode: ...

    def typical(self, saved: SavedBranch, client: str) -> np.ndarray | None: ...


@dataclass(frozen=True)
class _Scorer:
    front_end: FrontEnd
    needs: tuple[Check, ...]
    synthetic: bool
    encode: Encode | None
    network: Encode

    def windows(self, recording: Recording) -> np.ndarray:
        with needing(f"The {self.front_end.modality} branch", otherwise=", or that package alone"):
            require(self.needs, recording, self.front_end, self.synthetic)
            windows = self.front_end.windows(self.front_end.cut(recording), self.encode)
        if windows is None:
            raise NoSignal(f"no {self.front_end.modality}")
        return windows

    def outputs(self, windows: np.ndarray) -> np.ndarray:
        """The network's row for each window."""
        passes = np.split(windows, range(_WINDOWS_PER_PASS, len(windows), _WINDOWS_PER_PASS))
        return np.concatenate([self.network(part) for part in passes])


class Predictor:
    """One client's model. It keeps nothing between calls."""

    def __init__(
        self, folder: Path, bundle: Bundle, engine: Engine, client: str, checked: bool = True, encodes: bool = True
    ) -> None:
        """Without `encodes` it builds no encoder, which takes seconds, and so can only be given windows."""
        self.bundle, self.client, self.classes = bundle, client, bundle.classes
        self.enrolment: Enrolment | None = None
        self._engine = engine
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
                encode = engine.encoder(saved) if encodes else None
                self._scorers[name] = _Scorer(front_end, needs, bundle.synthetic, encode, network)
        self.modalities = tuple(self._scorers)
        self.allowed = {
            name: np.isin(self.classes, saved.classes.get(client, self.classes))
            for name, saved in bundle.branches.items()
        }

    @cached_property
    def needs_face(self) -> bool:
        """Whether a picture without a face gives no signal, by a check or because the front end crops faces."""
        return any("face" in scorer.needs or finds_faces(scorer.front_end) for scorer in self._scorers.values())

    def predict(self, recording: Recording, absent: Mapping[str, str] | None = None, jobs: int = 1) -> Prediction:
        """Raises `BrokenMedia` if it cannot be decoded.

        `absent` gives the reason for each modality to leave out. `jobs` modalities are read at once.
        """
        recording = Remembering(recording)
        windows, no_signal = self.read(recording, absent, jobs)
        return replace(self.decide(windows), no_signal=no_signal, several_faces=self._several_faces(recording, windows))

    def read(
        self, recording: Recording, absent: Mapping[str, str] | None = None, jobs: int = 1
    ) -> tuple[Windows, dict[str, str]]:
        """The windows of each modality that has a signal, and for each of the others the reason."""
        windows, no_signal = {}, {name: reason for name, reason in (absent or {}).items() if name in self._scorers}

        def attempt(name: str) -> np.ndarray | str:
            try:
                return self._scorers[name].windows(recording)
            except NoSignal as absence:
                return str(absence)

        names = [name for name in self._scorers if name not in no_signal]
        for name, outcome in zip(names, in_order(attempt, names, jobs), strict=True):
            if isinstance(outcome, str):
                no_signal[name] = outcome
            else:
                windows[name] = outcome
        return windows, no_signal

    def decide(self, windows: Windows) -> Prediction:
        """The answer for one take's windows."""
        voted, hidden, unfamiliar = {}, {}, []
        offsets = self.enrolment.offsets if self.enrolment else {}
        for name in (name for name in self.modalities if name in windows and self.allowed[name].any()):
            outputs = self._scorers[name].outputs(windows[name])
            if (familiar := self.bundle.branches[name].familiar) is not None:
                outputs, distances = outputs[:, :-1], outputs[:, -1]
                unfamiliar += [name] * bool(distances.mean() > familiar)
            scores, hidden[name] = np.hsplit(outputs, [len(self.classes)])
            voted[name] = self._vote(name, scores - offsets.get(name, 0))
        if not voted:
            return Prediction({}, {}, {})
        for name, (branch, network) in self._fusions.items():
            if len(window := branch.join(hidden if branch.reads == "hidden" else windows)):
                voted[name] = self._vote(name, network(window))
        missing = np.full(len(self.classes), np.nan)
        rows = {name: voted.get(name, missing)[None] for name in self.bundle.branches}
        rows = calibrated(
            rows | decide(self.bundle.fusion, rows, self.allowed), self.bundle.temperatures.get(self.client, {})
        )
        branches = {name: self._named(rows[name][0]) for name in self.modalities if name in voted}
        return Prediction(self._named(rows["fused"][0]), branches, {}, unfamiliar=tuple(unfamiliar))

    def enrolled(self, clips: Iterable[Windows]) -> Self:
        """A copy for one person, from what `read` gives for about ten of their clips. See its `enrolment`."""
        means: dict[str, list[np.ndarray]] = {name: [] for name in self.modalities}
        for windows in clips:
            for name, own in windows.items():
                means[name].append(self._scorers[name].outputs(own)[:, : len(self.classes)].mean(axis=0))
        departures = {}
        for name, rows in means.items():
            if rows:
                # Where the training data's mean scores are not known, no class is taken to lead in them.
                typical = self._engine.typical(self.bundle.branches[name], self.client)
                departures[name] = np.array(rows) - (0 if typical is None else typical)
        personal = copy(self)
        personal.enrolment = enrolment_from(departures, self.allowed)
        return personal

    def among(self, classes: Container[str]) -> Self:
        """A copy that gives no other class than these."""
        narrowed, wanted = copy(self), np.array([name in classes for name in self.classes])
        narrowed.allowed = {name: mask & wanted for name, mask in self.allowed.items()}
        return narrowed

    @property
    def known_classes(self) -> list[str]:
        """Those that it can give."""
        return list(compress(self.classes, np.any([self.allowed[name] for name in self.modalities], axis=0)))

    def _several_faces(self, recording: Remembering, read: Container[str]) -> SeveralFaces | None:
        person = person_in(recording, self._scorers["video"].front_end) if "video" in read else None
        return SeveralFaces(person.faces, person.box) if person and person.faces > 1 else None

    def _vote(self, branch: str, scores: np.ndarray) -> np.ndarray:
        if not np.isfinite(scores).all():
            raise BrokenMedia("its values are far out of range, so the model cannot score it; export it again")
        return vote(among(scores, self.allowed[branch]), np.array([len(scores)]), self.bundle.voting)[0]

    def _named(self, row: np.ndarray) -> Probabilities:
        return dict(zip(self.classes, row.tolist(), strict=True))


def load_model(
    path: Path | str, client: str | None = None, *, checked: bool = True, threads: int = 1, wait: bool = True
) -> Predictor:
    """Opens a run folder, its model/ folder or an export.

    `checked=False` also scores recordings in which no voice or face is found, as far as the front ends accept them.
    `wait=False` returns while other threads still open an export's graphs, so the process must not fork.
    """
    folder = model_folder(Path(path).expanduser())
    bundle = read_bundle(folder)
    client = bundle.default_client if client is None else bundle.known(client)
    return Predictor(folder, bundle, engine_for(folder, bundle, threads, wait), client, checked)


def engine_for(folder: Path, bundle: Bundle, threads: int, wait: bool = True) -> Engine:
    if bundle.engine == "onnx":
        with needing("An exported model", "export", ", or onnxruntime alone"):
            from fl_aver.inference.onnx_engine import OnnxEngine

        return OnnxEngine(folder, bundle, threads, wait)
    with needing("A run's own model", otherwise=", or use a folder from 'fl-aver export'"):
        from fl_aver.inference.torch_engine import TorchEngine

    return TorchEngine(folder, bundle, threads)
