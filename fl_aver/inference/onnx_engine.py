"""Runs the graphs of an export with ONNX Runtime."""

import os
from pathlib import Path

import numpy as np

from fl_aver.features.front_end import Encode
from fl_aver.inference.bundle import Bundle, SavedBranch

# Its official builds report to Microsoft unless this is set before they load.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

# Windows ignores the variable.
onnxruntime.disable_telemetry_events()

INPUT = "input"


def runner(graph: bytes, threads: int = 1) -> Encode:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # Errors arrive as exceptions, so only a fatal one is logged too.
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])

    def run(batch: np.ndarray) -> np.ndarray:
        return session.run(None, {INPUT: batch})[0]

    return run


class OnnxEngine:
    def __init__(self, folder: Path, bundle: Bundle, threads: int = 1) -> None:
        self.folder, self.bundle, self.threads = folder, bundle, threads

    def encoder(self, saved: SavedBranch) -> Encode | None:
        return self._runner(saved.encoder) if saved.encoder else None

    def network(self, saved: SavedBranch, client: str) -> Encode:
        return self._runner(saved.weights[client][0])

    def _runner(self, name: str) -> Encode:
        return runner(self.bundle.verified(self.folder / name), self.threads)
