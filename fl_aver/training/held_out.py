"""The scores that a discriminant would give each speaker, had it been fitted without them.

They come from the totals, by taking the speaker's share off again, so a client needs nobody else's recordings.
"""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from fl_aver.corpus.utterance import NO_SPEAKER, grouped
from fl_aver.models.discriminant import ClassModel, DiscriminantHead
from fl_aver.models.linear_head import seen
from fl_aver.tensors import Tensors
from fl_aver.training.examples import Examples
from fl_aver.training.loop import Learner
from fl_aver.training.stacking import held_out_parts

# A speaker with more windows is held out a part at a time, which bounds the memory.
_MOST_WINDOWS = 4096


def held_out_scores(learner: Learner, weights: Tensors, totals: Tensors, examples: Examples) -> np.ndarray:
    """A row for each window. `totals` must include `examples`. A class that only the speaker has scores -inf."""
    speakers = grouped(np.flatnonzero(examples.counts).tolist(), lambda index: examples.utterances[index].speaker)
    alone = len(speakers) == 1 and totals["counts"].sum() < len(examples) + 0.5
    units = held_out_parts(examples) if alone or NO_SPEAKER in speakers else list(speakers.values())
    scores = np.empty((len(examples), learner.classes), np.float32)
    with learner.passing(weights):
        head = learner.network
        assert isinstance(head, DiscriminantHead)
        model = head.class_model({name: torch.tensor(sums, device=learner.device) for name, sums in totals.items()})
        whitened = partial(torch.linalg.solve_triangular, head.factor(model).mT, upper=True, left=False)
        means = whitened(head.grouped(model.means))
        for unit in units:
            windows = examples.windows_of(unit)
            for rows in np.array_split(windows, -(-len(windows) // _MOST_WINDOWS)):
                features = head.grouped(head.embed(torch.from_numpy(examples.take(rows)).to(learner.device)))
                labels = torch.from_numpy(examples.labels[rows]).to(learner.device)
                scores[rows] = _without(head, model, means, whitened(features), labels).cpu().numpy()
    return scores


def _without(head: DiscriminantHead, model: ClassModel, means: Tensor, rows: Tensor, labels: Tensor) -> Tensor:
    """`means` and `rows` are whitened, so the scatter is the identity, and loses a term of low rank with the rows."""
    members = torch.nn.functional.one_hot(labels, len(model.counts)).to(rows)
    counts = model.counts - members.sum(dim=0)
    residuals = rows - means[:, labels]
    shifts = members.T @ residuals / counts.clamp(min=1)[:, None]
    lost = torch.cat([residuals, shifts * counts.clamp(min=0).sqrt()[:, None]], dim=1)
    means = means - shifts
    if lost.shape[1] < head.width:  # Woodbury's identity
        inner = torch.eye(lost.shape[1]).to(rows) - lost @ lost.mT
        weights = means + torch.linalg.solve(inner, lost @ means.mT).mT @ lost
    else:
        weights = torch.linalg.solve(torch.eye(head.width).to(rows) - lost.mT @ lost, means.mT).mT
    scores = ((rows @ weights.mT).sum(dim=0) - (weights * means).sum((0, 2)) / 2) * head.gain(counts)
    return scores.masked_fill(~seen(counts), -torch.inf)
