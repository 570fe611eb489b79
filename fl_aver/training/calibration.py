"""Makes confidence match accuracy: one temperature for each modality, and one for their fusion.

It is a training like any other. Its windows are the probabilities that training speakers get while they are held out,
and its one statistic is their summed error at each temperature.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, NoReturn

import numpy as np
import torch
from torch import Tensor

from fl_aver.branches.branch import Branch
from fl_aver.branches.linear import LinearBranch
from fl_aver.models.network import Network
from fl_aver.settings import pluggable, settings
from fl_aver.training.decision import Fusion, Voting, among, decide, vote
from fl_aver.training.examples import Examples
from fl_aver.training.plan import Stopping, Training

_LOG_TEMPERATURES = np.linspace(-5, 5, 201)
# Keeps a few utterances that are all right, or all wrong, from choosing an extreme.
_PULL_TO_ONE = 0.1


@settings
class Calibration(Branch):
    fusion: Annotated[Fusion, pluggable(Fusion)]
    voting: Voting
    outputs: tuple[str, ...]

    @property
    def descends(self) -> bool:
        return False

    def front_end(self) -> NoReturn:
        raise TypeError("A calibration reads other branches, not a recording. Use `windows`.")

    def network(self, classes: int, pretrained: bool = True) -> Network:
        return Temperatures(len(self.outputs))

    def windows(self, held_out: Mapping[str, tuple[Examples, np.ndarray]], used: np.ndarray) -> list[np.ndarray]:
        """For each utterance, [1, outputs, classes], from each modality's examples and their held-out scores."""
        voted, known = {}, {}
        for name, (examples, scores) in held_out.items():
            # Nothing can be learnt from an utterance whose class was unknown without it.
            telling = np.isfinite(scores[np.arange(len(examples)), examples.labels])
            counts = np.bincount(examples.owners[telling], minlength=len(examples.counts))
            voted[name] = vote(among(scores[telling], used), counts, self.voting)
            known[name] = np.isfinite(scores).any(axis=0) & used
        several = np.sum([~np.isnan(rows[:, :1]) for rows in voted.values()], axis=0) > 1
        voted["fused"] = np.where(several, decide(self.fusion, voted, known)["fused"], np.nan)
        absent = np.full_like(voted["fused"], np.nan)
        return list(np.stack([voted.get(name, absent) for name in self.outputs], axis=1)[:, None])


class Temperatures(Network):
    stages: tuple[str, ...] = ("calibration",)
    temperatures: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.register_buffer("temperatures", torch.ones(outputs, dtype=torch.float64))

    def measure(self, stage: str, windows: Tensor, labels: Tensor) -> dict[str, Tensor]:
        """Brier's score, which a few wrong labels sway less than cross-entropy."""
        truth = torch.nn.functional.one_hot(labels, windows.shape[2])[:, None]
        errors = [((windows.log() / t).softmax(2) - truth).square().sum(2).nansum(0) for t in np.exp(_LOG_TEMPERATURES)]
        return {"errors": torch.stack(errors, dim=1)}

    def absorb(self, stage: str, totals: Mapping[str, Tensor]) -> None:
        grid = self.temperatures.new_tensor(_LOG_TEMPERATURES)
        self.temperatures.copy_(grid[(totals["errors"] + _PULL_TO_ONE * grid.square()).argmin(dim=1)].exp())


def calibration_of(sources: Sequence[Training], fusion: Fusion, voting: Voting) -> Training | None:
    """Only heads that follow from their sums alone can hold a speaker out without being trained again."""
    closed = all(isinstance(s.branch, LinearBranch) and not s.branch.descends for s in sources)
    if not closed or any(source.personalisation.applies or source.without or source.init for source in sources):
        return None
    branch = Calibration(fusion=fusion, voting=voting, outputs=(*(source.name for source in sources), "fused"))
    return replace(
        sources[0], name="calibration", branch=branch, sources=tuple(sources), joint_key=None, stopping=Stopping()
    )
