"""Measures how often the 95% interval of the gain holds the true gain, in simulated studies where that is known.

python scripts/interval_coverage.py [--studies 2000]
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from rich.console import Console
from rich.progress import track
from scipy.special import ndtr

from fl_aver.results.gains import paired_gain

CLASSES = 6
# A decision is right when a sum of independent normal effects is above zero. These are their deviations.
SPEAKER, UTTERANCE, NOISE = 0.5, 1.0, 0.6


@dataclass(frozen=True)
class Design:
    speakers: int
    clients: int
    shared: bool = False  # Speaker-independent: every client is tested on the same speakers.
    seeds: int = 1
    folds: int = 1
    takes: int = 12
    unequal: bool = False
    counts_only: bool = False
    skill: float = 0.5
    advantage: float = 0.3
    speaker_gain: float = 0.3  # How much the advantage of federating differs between speakers.
    luck: float = 0.0  # How much it differs between trainings.
    random_training: bool = True  # Whether the interval is told that luck may play a part.

    def true_gain(self) -> float:
        alone = SPEAKER**2 + UTTERANCE**2 + NOISE**2
        federated = alone + self.speaker_gain**2 + self.luck**2
        return float(ndtr((self.skill + self.advantage) / federated**0.5) - ndtr(self.skill / alone**0.5))


DESIGNS = {
    "24 speakers in 3 clients": Design(24, 3),
    "6 speakers in 3 clients": Design(6, 3),
    "4 speakers in 2 clients": Design(4, 2),
    "6 clients of one speaker": Design(6, 6),
    "4 test speakers shared by 3 clients": Design(4, 3, shared=True, takes=48),
    "6 test speakers shared by 10 clients": Design(6, 10, shared=True, takes=48),
    "6 shared speakers of very unequal size": Design(6, 3, shared=True, takes=48, unequal=True),
    "6 speakers, no true gain": Design(6, 3, advantage=0, speaker_gain=0),
    "24 speakers, scores near 96%": Design(24, 3, skill=2.2, advantage=0.1),
    "6 speakers, scores near 96%": Design(6, 3, skill=2.2, advantage=0.1),
    "24 speakers, 3 seeds, steady training": Design(24, 3, seeds=3),
    "24 speakers, 3 seeds, erratic training": Design(24, 3, seeds=3, luck=0.15),
    "24 speakers, 2 seeds, erratic training": Design(24, 3, seeds=2, luck=0.15),
    "6 shared speakers, 5 seeds, erratic training": Design(6, 3, shared=True, seeds=5, takes=48, luck=0.15),
    "24 shared speakers in 6 folds, erratic training": Design(24, 3, shared=True, folds=6, takes=48, luck=0.15),
    "24 speakers, one seed and fold, erratic training": Design(24, 3, luck=0.15),
    "24 speakers, one seed and fold, closed form": Design(24, 3, random_training=False),
    "Counts from 3 sites": Design(24, 3, counts_only=True),
    "No speakers, 600 utterances": Design(600, 3, takes=1),
}


def simulate(design: Design, random: np.random.Generator) -> pd.DataFrame:
    """One study's decisions, in the form of `fl_aver.results.scores.tally`."""
    sizes = design.takes * (random.lognormal(0, 0.7, design.speakers) if design.unequal else np.ones(design.speakers))
    owner = np.repeat(np.arange(design.speakers), np.ceil(sizes).astype(int))
    shape = (2, design.seeds, design.clients if design.shared else 1, len(owner))
    federated, seed, client, utterance = np.indices(shape).reshape(4, -1)
    speaker, label = owner[utterance], utterance // (design.clients if design.takes == 1 else 1) % CLASSES
    client = client if design.shared else speaker % design.clients
    fold = speaker % design.folds

    advantage = design.advantage + random.normal(0, design.speaker_gain, design.speakers)[speaker]
    advantage += random.normal(0, design.luck, (design.seeds, design.folds))[seed, fold]
    ease = random.normal(0, SPEAKER, design.speakers)[speaker] + random.normal(0, UTTERANCE, len(owner))[utterance]
    # In the shared design all clients hold one federated model, so its errors repeat.
    noise = random.normal(0, NOISE, shape)
    noise[1] = noise[1, :, :1]
    right = design.skill + ease + federated * advantage + noise.ravel() > 0
    return pd.DataFrame(
        {
            "seed": seed,
            "fold": fold,
            "arm": pd.Categorical.from_codes(federated, ["local", "federated"]),
            "client": pd.Categorical(client),
            "cluster": client if design.counts_only else speaker,
            "utterance": utterance,
            "label": label,
            "predicted": np.where(right, label, (label + random.integers(1, CLASSES, len(label))) % CLASSES),
            "confidence": np.nan,
            "count": 1,
        }
    )


def coverage(design: Design, studies: int) -> pd.DataFrame:
    """Per metric: the share of intervals that hold the truth, their median width, and the share of studies with one."""
    random = np.random.default_rng(0)
    gains = pd.DataFrame(
        row
        for _ in range(studies)
        for row in paired_gain(simulate(design, random), CLASSES, "federated", "local", design.random_training)
    ).dropna()
    truth = design.true_gain()
    gains = gains.assign(holds=(gains["low"] <= truth) & (truth <= gains["high"]), width=gains["high"] - gains["low"])
    table = gains.groupby("metric").agg(covered=("holds", "mean"), width=("width", "median"), given=("gain", "size"))
    return table.assign(given=table["given"] / studies).loc[["accuracy", "uar"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=2000)
    studies = parser.parse_args().studies
    lines = ["| Design | Covered, UAR | Covered, accuracy | Median width, UAR points |", "| --- | --- | --- | --- |"]
    for name, design in track(DESIGNS.items(), "Simulating", console=Console(stderr=True), transient=True):
        table = coverage(design, studies)
        uar, accuracy = table.loc["uar"], table.loc["accuracy"]
        lines.append(f"| {name} | {uar['covered']:.1%} | {accuracy['covered']:.1%} | {100 * uar['width']:.0f} |")
    print("\n".join(lines))


if __name__ == "__main__":
    main()
