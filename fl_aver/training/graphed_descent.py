"""Gradient steps that are replayed from CUDA graphs. Python launches kernels far more slowly than a GPU runs them."""

import weakref
from collections.abc import KeysView
from typing import NamedTuple

import torch
from torch import Tensor

from fl_aver.training.descent import Descent
from fl_aver.training.machine import generator_lock


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    windows: Tensor
    labels: Tensor


# By the stream that they were recorded on: the owner of some graphs for as long as it lives, and those graphs.
_streams: dict[int, tuple[weakref.ref[GraphedDescent], dict[int, _Recording]]] = {}


class GraphedDescent(Descent):
    """For a static network on a GPU. A step is recorded once for each size of batch."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._recordings: dict[int, _Recording] = {}
        self._stream = self._own_stream()
        # The graphs run one at a time and keep nothing from step to step, so they share their memory.
        self._pool = torch.cuda.graph_pool_handle()

    @property
    def sizes(self) -> KeysView[int]:
        return self._recordings.keys()

    def record(self, windows: Tensor, labels: Tensor) -> None:
        """Recording takes steps, so load the weights afterwards."""
        graph, windows, labels = recording = _Recording(torch.cuda.CUDAGraph(), windows.clone(), labels.clone())
        self.network.train()
        self.restart(0)
        self._stream.wait_stream(torch.cuda.current_stream())
        with generator_lock, torch.cuda.stream(self._stream), torch.autograd.set_multithreading_enabled(False):
            # The libraries set themselves up in a first step, which must not happen while any thread records.
            super().step(windows, labels)
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                super().step(windows, labels)
            finally:
                graph.capture_end()
            self._stream.synchronize()
        self._recordings[len(labels)] = recording

    def step(self, windows: Tensor, labels: Tensor) -> None:
        recording = self._recordings[len(labels)]
        recording.windows.copy_(windows)
        recording.labels.copy_(labels)
        # A replay consults the default generator, which another thread's recording claims.
        with generator_lock:
            recording.graph.replay()

    def _loss(self, windows: Tensor, labels: Tensor) -> Tensor:
        halved = self.branch.precision == "auto" and torch.cuda.is_bf16_supported(including_emulation=False)
        with torch.autocast("cuda", torch.bfloat16, enabled=halved, cache_enabled=False):
            return super()._loss(windows, labels)

    def _own_stream(self) -> torch.cuda.Stream:
        """One on which no other live graph was recorded. Graphs of one stream share a cuBLAS workspace, and
        destroying any of them frees it (pytorch#193402). PyTorch hands out the same few streams over and over.
        """
        with generator_lock:
            for number, (owner, recordings) in list(_streams.items()):
                if owner() is None:
                    for recording in recordings.values():
                        recording.graph.reset()
                    del _streams[number]
            # High-priority streams come from a pool of their own, so no other thread's work ends up in the recording.
            for stream in (torch.cuda.Stream(priority=-1) for _ in range(len(_streams) + 1)):
                if stream.cuda_stream not in _streams:
                    _streams[stream.cuda_stream] = (weakref.ref(self), self._recordings)
                    return stream
        raise RuntimeError(f"{len(_streams)} networks have CUDA graphs, and no stream is left for another.")
