"""Simulated imperfections of the clients' data and machines."""

from collections.abc import Sequence
from dataclasses import replace

from fl_aver.corpus.utterance import Holding, Modality, Utterance
from fl_aver.hashing import random_stream
from fl_aver.settings import Share, Whole, settings


@settings
class Conditions:
    # The share of each client's training and validation labels that is replaced by another class.
    label_noise: Share = 0.0
    # The modality that the first `lacking_clients` clients, and a share of everyone's clips, do not have.
    lacking: Modality = "video"
    lacking_clients: Whole = 0
    lacking_clips: Share = 0.0
    # The last `faulty_clients` clients scale their updates, and give each take the next class's label.
    faulty_clients: Whole = 0
    flip_labels: bool = True
    update_scale: float = 1.0

    def is_faulty(self, position: int, clients: int) -> bool:
        return position >= clients - self.faulty_clients

    def applied(self, holding: Holding, position: int, clients: int, classes: Sequence[str], seed: int) -> Holding:
        """Test labels are never changed."""
        if self == Conditions():
            return holding
        flips = self.flip_labels and self.is_faulty(position, clients)

        def spoiled(utterance: Utterance, relabel: bool) -> Utterance:
            random = random_stream("conditions", seed, utterance.id)
            missing, noisy = random.random(2) < (self.lacking_clips, self.label_noise)
            if missing or position < self.lacking_clients:
                utterance = replace(
                    utterance, content={m: c for m, c in utterance.content.items() if m != self.lacking}
                )
            shift = int(flips) + (int(random.integers(1, len(classes))) if noisy else 0)
            shifted = (classes.index(utterance.emotion) + shift) % len(classes)
            return replace(utterance, emotion=classes[shifted]) if relabel else utterance

        return Holding(
            tuple(spoiled(utterance, relabel=True) for utterance in holding.train),
            tuple(spoiled(utterance, relabel=True) for utterance in holding.validation),
            tuple(spoiled(utterance, relabel=False) for utterance in holding.test),
        )
