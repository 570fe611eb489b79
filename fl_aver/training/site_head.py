"""A site's own closed-form head, which borrows from the other sites as far as that helps on its own speakers.

It is a weighted mean of three discriminants: the site's own; one whose scatter and class means are drawn towards the
other sites'; and the one that all sites share. Only the federation's totals are needed, and nothing more is sent.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from fl_aver.models.discriminant import UNSEEN_CLASS_SCORE, ClassModel, DiscriminantHead
from fl_aver.models.linear_head import floored, seen
from fl_aver.tensors import Tensors
from fl_aver.training.batches import batches
from fl_aver.training.examples import Examples
from fl_aver.training.loop import Learner
from fl_aver.training.stacking import held_out_parts, stacking_weights

CENTRED = "centred_sums"
# In the borrowing discriminant: the others' scatter against the site's own, and how far the means move to theirs.
_SCATTER_WEIGHT, _MEAN_SHIFT = 0.5, 0.45
_BATCH = 1024

Sums = Mapping[str, Tensor]


def with_centred_sums(statistics: Tensors) -> Tensors:
    """Adds the class sums less the site's own offset, in which its room, microphones and language mostly lie."""
    counts, sums = statistics["counts"][:, None], statistics["class_sums"]
    offset = (sums / counts.clip(1)).sum(axis=0) / max(int((counts > 0).sum()), 1)
    return statistics | {CENTRED: sums - counts * offset}


def fit_site_head(learner: Learner, shared: Tensors, totals: Tensors, own: Examples, sent: Examples) -> Tensors:
    """The tensors that replace those of `shared`. `totals` holds the site's statistics of `sent`, among others'."""

    def measured(examples: Examples) -> Tensors:
        return learner.measure(shared, "scatter", examples)

    if len(sent):
        ours = with_centred_sums(measured(sent))
        totals = {name: array - ours[name] for name, array in totals.items()}
    if not seen(torch.tensor(totals["counts"])).any() and len(sent) == len(own):
        return {}
    parts = held_out_parts(own)
    part_sums = [_on(learner, measured(part)) for part in parts]
    moments = [learner.measure(shared, "moments", part) for part in parts]
    with learner.passing(shared):
        head = learner.network
        assert isinstance(head, DiscriminantHead)
        candidates = _Candidates(head, _on(learner, totals), _variance(head, moments))
        whole = _added(part_sums)
        scores = [
            _scores(head, candidates.given(_added([s for s in part_sums if s is not held])), part, learner.device)
            for part, held in zip(parts, part_sums, strict=True)
            if len(parts) > 1
        ]
        heads = candidates.given(whole)
        shares = stacking_weights(scores, parts) if scores else np.full(len(heads), 1 / len(heads))
        final = torch.einsum("k,kcf->cf", heads.new_tensor(shares), heads).cpu().numpy()
        known = (seen(whole["counts"]) | seen(candidates.others.counts)).cpu().numpy()
    return {
        "head.weight": final[:, :-1],
        "head.bias": np.where(known, final[:, -1], np.float32(UNSEEN_CLASS_SCORE)),
        "class_weights": np.where(known & (shared["class_weights"] == 0), np.float32(1), shared["class_weights"]),
    }


class _Candidates:
    def __init__(self, head: DiscriminantHead, others: Sums, variance: Tensor) -> None:
        self.head, self.sums, self.variance = head, others, variance
        self.others = head.class_model(others)
        self.centred_means = others[CENTRED] / self.others.counts.clamp(min=1)[:, None]

    def given(self, sums: Sums) -> Tensor:
        """The three discriminants of a site with these sums: [3, classes, features and the bias]."""
        own, pooled = self.head.class_model(sums), self.head.class_model(_added([sums, self.sums]))
        solved = [
            self.head.solve(own, self.variance),
            self.head.solve(self._borrowing(own), self.variance),
            self.head.solve(pooled),
        ]
        heads = torch.stack([torch.cat([weight, bias[:, None]], dim=1) for weight, bias in solved])
        # On one level, so that a class which the site has no examples of can take its row from the shared one.
        held = seen(own.counts)
        heads -= heads[:, held].mean(dim=1, keepdim=True)
        heads[:, ~held] = heads[-1, ~held]
        heads[:, ~seen(pooled.counts), :] = 0
        heads[:, ~seen(pooled.counts), -1] = UNSEEN_CLASS_SCORE
        return heads

    def _borrowing(self, own: ClassModel) -> ClassModel:
        means, both = own.means.clone(), seen(own.counts) & seen(self.others.counts)
        if both.any():
            gap = (self.centred_means - own.means)[both]
            means[both] += _MEAN_SHIFT * (gap - gap.mean(dim=0))
        weight = _SCATTER_WEIGHT * own.counts.sum() / self.others.counts.sum().clamp(min=1)
        return ClassModel(
            own.counts, means, own.scatter + weight * seen(self.others.counts).any() * self.others.scatter
        )


def _variance(head: DiscriminantHead, moments: list[Tensors]) -> Tensor:
    """Of the site's features, in the units of the federation's standardiser."""
    scale = head.standardiser.scale
    count, sums, squares = (scale.new_tensor(sum(m[key] for m in moments)) for key in ("counts", "sums", "squares"))
    return floored(squares / count.sum() - (sums / count.sum()).square()) / scale.square()


def _scores(head: DiscriminantHead, heads: Tensor, examples: Examples, device: str) -> np.ndarray:
    """[windows, classes, candidates]"""
    scores = [
        torch.einsum("nf,kcf->nck", head.embed(windows), heads[..., :-1]) + heads[..., -1].T
        for windows, _ in batches(examples, np.arange(len(examples)), _BATCH, device)
    ]
    return torch.cat(scores).cpu().numpy()


def _added(parts: list[Sums]) -> Sums:
    return {name: torch.stack([part[name] for part in parts]).sum(dim=0) for name in parts[0]}


def _on(learner: Learner, tensors: Tensors) -> Sums:
    return {name: torch.tensor(array, device=learner.device) for name, array in tensors.items()}
