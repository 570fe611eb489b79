"""The labelled windows of some utterances."""

from collections.abc import Sequence

import numpy as np

from fl_aver.corpus.utterance import Utterance


class Examples:
    """Holds views of the feature cache, so only the batch in hand has to be in memory."""

    def __init__(self, utterances: Sequence[Utterance], windows: Sequence[np.ndarray], classes: Sequence[str]) -> None:
        self.utterances, self.classes = utterances, classes
        self.utterance_labels = np.array([classes.index(u.emotion) for u in utterances], dtype=np.int64)
        self.counts = np.array([len(rows) for rows in windows], dtype=np.int64)
        # For each window: its utterance, its label, and its place among that utterance's windows.
        self.owners = np.arange(len(utterances)).repeat(self.counts)
        self.labels = self.utterance_labels[self.owners]
        self.places = np.arange(len(self.owners)) - (self.counts.cumsum() - self.counts)[self.owners]
        self.windows = windows

    def __len__(self) -> int:
        return len(self.owners)

    def part(self, utterances: Sequence[int]) -> Examples:
        """Those of the utterances with these indices."""
        return Examples([self.utterances[i] for i in utterances], [self.windows[i] for i in utterances], self.classes)

    def windows_of(self, utterances: Sequence[int]) -> np.ndarray:
        """The indices of the windows of the utterances with these indices, in the order of `part`."""
        starts = self.counts.cumsum() - self.counts
        return np.concatenate([starts[index] + np.arange(self.counts[index]) for index in utterances])

    def take(self, indices: np.ndarray) -> np.ndarray:
        where = zip(self.owners[indices].tolist(), self.places[indices].tolist(), strict=True)
        return np.array([self.windows[owner][place] for owner, place in where])
