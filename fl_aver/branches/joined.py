"""Middle and early fusion: dense layers on one vector from each of the other branches."""

from collections.abc import Mapping
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, NoReturn

import numpy as np

from fl_aver.branches.branch import Branch
from fl_aver.corpus.utterance import Modality
from fl_aver.hashing import derive_seed
from fl_aver.settings import Count, Share, settings

if TYPE_CHECKING:
    from fl_aver.models.network import Network


@settings
class Joined(Branch):
    modalities: tuple[Modality, ...]
    # What it takes from each branch: the trained network's last hidden layer, or the front end's windows.
    reads: Literal["hidden", "windows"]
    width: Count
    hidden: Count
    modality_dropout: Share
    shared: bool

    @property
    def federates(self) -> bool:
        return self.shared

    def front_end(self) -> NoReturn:
        raise TypeError("A fusion branch reads other branches, not a recording. Use `join`.")

    def join(self, rows: Mapping[str, np.ndarray]) -> np.ndarray:
        """An utterance's one window, [1, modalities, width], from what `reads` names, one row per window.

        A modality without rows becomes NaN. An utterance without any has no window.
        """
        window = np.full((1, len(self.modalities), self.width), np.nan, np.float32)
        for place, modality in enumerate(self.modalities):
            if len(rows.get(modality, ())):
                window[0, place] = _summary(rows[modality], self.width)
        return window[:0] if np.isnan(window).all() else window

    def network(self, classes: int, pretrained: bool = True) -> Network:
        from fl_aver.models.dense import DenseNetwork

        shape = len(self.modalities), self.width
        return DenseNetwork(shape, self.hidden, classes, part_dropout=self.modality_dropout)


def _summary(rows: np.ndarray, width: int) -> np.ndarray:
    """The mean row at one width for every branch. Word ids, which have no mean, give a bag of words."""
    if np.issubdtype(rows.dtype, np.signedinteger):
        return np.bincount(rows[rows > 0] % width, minlength=width) > 0
    mean = rows.mean(axis=0, dtype=np.float32).ravel() / (255 if rows.dtype == np.uint8 else 1)
    # Features beyond the width are added to others with a random sign, which keeps distances in expectation.
    return np.bincount(np.arange(len(mean)) % width, mean * _signs(len(mean)), minlength=width)


@lru_cache(maxsize=8)
def _signs(count: int) -> np.ndarray:
    # A bit generator's raw output is the same in every NumPy version, which a saved model relies on.
    return np.where(np.random.PCG64(derive_seed("signs")).random_raw(count) % 2, 1.0, -1.0)
