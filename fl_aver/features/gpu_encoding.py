"""Runs a frozen encoder on a GPU, in float32 and in batches across takes, while the cores cut the next takes.

A window's batch has a shape that follows from that window alone. The same kernels therefore run on it whichever
takes it meets, and its features do not depend on them.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched

import numpy as np
import torch

from fl_aver.corpus.utterance import Utterance
from fl_aver.features.front_end import BrokenMedia, FrontEnd
from fl_aver.features.shards import Extracted
from fl_aver.processor import without_tf32

type Outcome = tuple[Utterance, Extracted | BrokenMedia]

# So many windows are gathered before any is encoded. More fill the batches better, and take more memory.
_GATHERED = 256


def uncoded(batches: Iterable[np.ndarray]) -> np.ndarray | None:
    """In place of a take's features: its inputs, which may differ in shape."""
    inputs = [window for batch in batches for window in batch]
    return np.fromiter(inputs, object) if inputs else None


class GpuEncoder:
    def __init__(self, front_end: FrontEnd, encoder: torch.nn.Module, device: str) -> None:
        without_tf32()
        self._front_end, self._encoder, self._device = front_end, encoder.eval().to(device), device

    def completed(self, outcomes: Iterable[Outcome]) -> Iterator[Outcome]:
        """The outcomes in their order, with features in place of what `uncoded` gave."""
        for group in _gathered(outcomes):
            features = iter(self.encode([window for _, outcome in group for window in _inputs(outcome)]))
            for utterance, outcome in group:
                if isinstance(outcome, Extracted) and outcome.windows is not None:
                    outcome = outcome._replace(windows=np.stack([next(features) for _ in outcome.windows]))
                yield utterance, outcome

    def encode(self, windows: Sequence[np.ndarray]) -> list[np.ndarray]:
        alike = defaultdict(list)
        for index, window in enumerate(windows):
            alike[self._padded_shape(window)].append(index)
        features: dict[int, np.ndarray] = {}
        for shape, indices in alike.items():
            for part in batched(indices, self._front_end.gpu_batch, strict=False):
                features.update(zip(part, self._run([windows[index] for index in part], shape), strict=False))
        return [features[index] for index in range(len(windows))]

    def _padded_shape(self, window: np.ndarray) -> tuple[int, ...]:
        return *window.shape[:-1], window.shape[-1] + -window.shape[-1] % (self._front_end.gpu_padding or 1)

    def _run(self, windows: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
        windows = windows + windows[:1] * (self._front_end.gpu_batch - len(windows))
        batch = np.zeros((len(windows), *shape), windows[0].dtype)
        for row, window in zip(batch, windows, strict=True):
            row[..., : window.shape[-1]] = window
        inputs = [batch, np.array([window.shape[-1] for window in windows])] if self._front_end.gpu_padding else [batch]
        with torch.inference_mode():
            features = self._encoder(*(torch.from_numpy(array).to(self._device) for array in inputs))
            return features.to(getattr(torch, self._front_end.dtype)).cpu().numpy()


def _inputs(outcome: Extracted | BrokenMedia) -> list[np.ndarray]:
    return list(outcome.windows) if isinstance(outcome, Extracted) and outcome.windows is not None else []


def _gathered(outcomes: Iterable[Outcome]) -> Iterator[list[Outcome]]:
    group, windows = [], 0
    for utterance, outcome in outcomes:
        group.append((utterance, outcome))
        if (windows := windows + len(_inputs(outcome))) >= _GATHERED:
            yield group
            group, windows = [], 0
    yield group
