"""Runs the graphs of an export with ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from fl_aver.features.front_end import Encode
from fl_aver.features.onnx_session import open_session
from fl_aver.inference.bundle import Bundle, SavedBranch

INPUT = "input"


def runner(graph: bytes, threads: int = 1, wait: bool = True) -> Encode:
    opener = ThreadPoolExecutor(1)
    session = opener.submit(open_session, graph, threads)
    opener.shutdown(wait)

    def run(batch: np.ndarray) -> np.ndarray:
        return session.result().run(None, {INPUT: batch})[0]

    return run


class OnnxEngine:
    def __init__(self, folder: Path, bundle: Bundle, threads: int = 1, wait: bool = True) -> None:
        self.folder, self.bundle, self.threads, self.wait = folder, bundle, threads, wait

    def encoder(self, saved: SavedBranch) -> Encode | None:
        return self._runner(saved.encoder) if saved.encoder else None

    def network(self, saved: SavedBranch, client: str) -> Encode:
        return self._runner(saved.weights[client][0])

    def typical(self, saved: SavedBranch, client: str) -> np.ndarray | None:
        return np.array(saved.typical[client]) if client in saved.typical else None

    def _runner(self, name: str) -> Encode:
        return runner(self.bundle.verified(self.folder / name), self.threads, self.wait)
