"""The command that trains on the saved samples, with a split and clients that so few speakers can fill."""

import re
import shlex
from collections import Counter
from dataclasses import dataclass

from fl_aver.corpus.names import folded, printable
from fl_aver.live.samples import Samples

# One to test on, and one for each of the recipe's three clients.
_ENOUGH_SPEAKERS = 4


@dataclass(frozen=True)
class Training:
    command: str = ""
    # What must be saved before there is a command.
    lacking: str = ""


def training_on(samples: Samples) -> Training:
    listed = samples.listed()
    speakers = len({folded(sample["speaker"]) for sample in listed})
    emotions = Counter(folded(sample["emotion"]) for sample in listed)
    if len(emotions) < 2:
        return Training(lacking="Training needs samples of two emotions or more.")
    if speakers == 1 and max(emotions.values()) == 1:
        return Training(lacking="Training needs something to test on: save another speaker, or an emotion again.")
    root = printable(samples.root.as_posix())
    # Hydra has quotes of its own, inside the shell's.
    value = root if re.fullmatch(r"[\w/.:-]+", root, re.ASCII) else "'{}'".format(root.replace("'", "\\'"))
    command = ["fl-aver", "simulate", "experiment=best", "dataset=folder", f"dataset.root={value}"]
    return Training(shlex.join([*command, *_protocol(speakers)]))


def _protocol(speakers: int) -> list[str]:
    if speakers == 1:
        return ["split=speaker_dependent", "split.folds=2", "federation.clients=1"]
    if speakers < _ENOUGH_SPEAKERS:
        return [f"split.folds={speakers}", f"federation.clients={speakers - 1}"]
    return []
