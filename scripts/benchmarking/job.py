"""The work that a peer is given: settings in job.json, and the windows of each client beside it."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Job:
    folder: str
    classes: int
    clients: int
    fraction: float
    rounds: int
    # For each modality: network, optimizer, lr and batch_size.
    branches: dict[str, dict]
    device: str = "cpu"
    # Whether the peer trains fl-aver's own audio network in place of PyTorch's layers.
    our_layers: bool = False

    @classmethod
    def read(cls, folder: str) -> Self:
        return cls(**json.loads(Path(folder, "job.json").read_text()))

    def write(self) -> None:
        Path(self.folder, "job.json").write_text(json.dumps(asdict(self)))

    def store(self, modality: str, subset: str, takes: list[tuple[int, int, np.ndarray]]) -> None:
        """Saves (client, label, windows) of each utterance, in the order of the clients."""
        clients, labels, windows = zip(*takes, strict=True)
        counts = [len(part) for part in windows]
        index = np.repeat([clients, labels, range(len(takes))], counts, axis=1)
        np.save(Path(self.folder, f"{modality}-{subset}-index.npy"), index)
        np.save(Path(self.folder, f"{modality}-{subset}.npy"), np.concatenate(windows))

    def load(self, modality: str, subset: str, client: int | None = None) -> tuple[np.ndarray, ...]:
        """The windows, labels and utterance numbers of one client, or of all."""
        clients, labels, utterances = np.load(Path(self.folder, f"{modality}-{subset}-index.npy"), mmap_mode="r")
        rows = slice(None) if client is None else slice(*np.searchsorted(clients, [client, client + 1]))
        windows = np.load(Path(self.folder, f"{modality}-{subset}.npy"), mmap_mode="r")
        return np.array(windows[rows]), np.array(labels[rows]), np.array(utterances[rows])
