"""A site's own closed-form head, which borrows from the other sites as far as that helps on its own speakers.

It is a weighted mean of four discriminants: the site's own; two whose scatter and class means are drawn towards the
other sites'; and the one that all sites share. Only the federation's totals are needed, and nothing more is sent.
"""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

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

# In the borrowing discriminants: the others' scatter against the site's own, and how far the class means move.
_SCATTER_WEIGHT, _MEAN_SHIFT, _SPAN_SHIFT = 0.35, 0.45, 0.7
# A direction in which the others' takes vary this many times more than one feature does is taken for a site's offset.
_OFFSET_VARIANCE = 30.0
_BATCH = 1024

Sums = Mapping[str, Tensor]


class SiteHead(NamedTuple):
    # They replace those of the shared model.
    tensors: Tensors
    # For each training window, its scores from a head that was fitted without its speaker.
    held_out: np.ndarray


def fit_site_head(learner: Learner, shared: Tensors, totals: Tensors, own: Examples, sent: Examples) -> SiteHead | None:
    """`totals` holds the site's statistics of `sent`, among others'. None if the shared head is just the site's own."""
    sent_all = len(sent) == len(own)
    if sent_all and totals["counts"].sum() < len(own) + 0.5:
        return None
    units = held_out_parts(own)
    parts = [own.part(unit) for unit in units]
    part_sums = [_on(learner, learner.measure(shared, "scatter", part)) for part in parts]
    own_sums, others = _added(part_sums), _on(learner, totals)
    if len(sent):
        ours = own_sums if sent_all else _on(learner, learner.measure(shared, "scatter", sent))
        others = {name: sums - ours[name] for name, sums in others.items()}
    moments = _on(learner, learner.measure(shared, "moments", own))
    held_out = np.full((len(own), learner.classes), -np.inf, np.float32)
    with learner.passing(shared):
        head = learner.network
        assert isinstance(head, DiscriminantHead)
        mean, scale = moments["sums"] / len(own), head.standardiser.scale
        variance = floored(moments["squares"] / len(own) - mean.square()) / scale.square()
        candidates = _Candidates(head, others, variance)
        heads, known = candidates.given(own_sums)
        shares = np.full(len(heads), 1 / len(heads))
        if len(parts) > 1:
            fitted = [candidates.given(_added([s for s in part_sums if s is not held])) for held in part_sums]
            scores = [
                _scores(head, without, part, learner.device) for (without, _), part in zip(fitted, parts, strict=True)
            ]
            shares = stacking_weights(scores, parts)
            for unit, rows, (_, knew) in zip(units, scores, fitted, strict=True):
                held_out[own.windows_of(unit)] = np.where(knew, rows @ shares, -np.inf)
        weight, bias = torch.einsum("k,kcf->cf", heads.new_tensor(shares), heads).split(len(mean), dim=1)
        # The site's own mean becomes the origin, from which enrolment and unfamiliar input are measured.
        bias = bias.reshape(-1) + weight @ head.embed(mean[None])[0]
    tensors = {"head.weight": weight, "head.bias": bias, "standardiser.mean": mean}
    # A class that the site kept out of the totals is still one that its own head knows.
    class_weights = np.where(known & (shared["class_weights"] == 0), np.float32(1), shared["class_weights"])
    return SiteHead({name: t.cpu().numpy() for name, t in tensors.items()} | {"class_weights": class_weights}, held_out)


class _Candidates:
    def __init__(self, head: DiscriminantHead, others: Sums, variance: Tensor) -> None:
        self.head, self.sums, self.variance = head, others, variance
        self.others = head.class_model(others)
        self.centred_means = _without_offsets(head, self.others, variance)

    def given(self, sums: Sums) -> tuple[Tensor, np.ndarray]:
        """The discriminants of a site with these sums, [4, classes, features and the bias], and the classes known."""
        own, pooled = self.head.class_model(sums), self.head.class_model(_added([sums, self.sums]))
        theirs = self.others.counts.sum()
        scatter = own.scatter + self.others.scatter * _SCATTER_WEIGHT * seen(theirs) * own.counts.sum() / theirs.clamp(
            min=1
        )
        borrowed = (
            ClassModel(own.counts, draw(own), scatter) for draw in (self._drawn_to_theirs, self._drawn_to_their_span)
        )
        solved = [
            *(self.head.solve(model, self.variance) for model in (own, *borrowed)),
            self.head.solve(pooled),
        ]
        heads = torch.stack([torch.cat([weight, bias[:, None]], dim=1) for weight, bias in solved])
        # On one level, so that a class which the site has no examples of can take its row from the shared one.
        held = seen(own.counts)
        heads -= heads[:, held].mean(dim=1, keepdim=True)
        heads[:, ~held] = heads[-1, ~held]
        heads[:, ~seen(pooled.counts), :] = 0
        heads[:, ~seen(pooled.counts), -1] = UNSEEN_CLASS_SCORE
        return heads, seen(pooled.counts).cpu().numpy()

    def _drawn_to_theirs(self, own: ClassModel) -> Tensor:
        """Each class mean moves towards the others' mean of the same class."""
        means, both = own.means.clone(), seen(own.counts) & seen(self.others.counts)
        gap = (self.centred_means - own.means)[both]
        means[both] += _MEAN_SHIFT * (gap - gap.mean(dim=0))
        return means

    def _drawn_to_their_span(self, own: ClassModel) -> Tensor:
        """Each moves towards the nearest mix of the others' class means, so the labels need not match."""
        centred = own.means - own.means[seen(own.counts)].mean(dim=0)
        basis = self.centred_means[seen(self.others.counts)]
        products = basis / self.variance @ basis.T
        # Centred means are close to dependent.
        products.diagonal().mul_(1.001).add_(1e-6)
        nearest = torch.linalg.solve(products, basis / self.variance @ centred.T).T @ basis
        return own.means + _SPAN_SHIFT * (nearest - centred)


def _without_offsets(head: DiscriminantHead, others: ClassModel, variance: Tensor) -> Tensor:
    """The others' class means, less what their rooms and languages add to the classes that they hold more of.

    Sums that each site had centred itself would do as well, but beside the plain ones they give every site's mean away.
    """
    known = seen(others.counts)
    centred = others.means - others.means[known].sum(dim=0) / known.sum().clamp(min=1)
    ridge = _OFFSET_VARIANCE * others.counts.sum().clamp(min=1) * variance
    damped = torch.cholesky_solve(head.grouped(centred).mT, head.factor(others, ridge)).mT
    return head.ungrouped(damped) * ridge


def _scores(head: DiscriminantHead, heads: Tensor, examples: Examples, device: str) -> np.ndarray:
    """[windows, classes, candidates]"""
    scores = [
        torch.einsum("nf,kcf->nck", head.embed(windows), heads[..., :-1]) + heads[..., -1].T
        for windows, _ in batches(examples, np.arange(len(examples)), _BATCH, device)
    ]
    return torch.cat(scores).cpu().numpy()


def _added(parts: list[Sums]) -> Sums:
    return {name: reduce(torch.add, (part[name] for part in parts)) for name in parts[0]}


def _on(learner: Learner, tensors: Tensors) -> Sums:
    return {name: torch.tensor(array, device=learner.device) for name, array in tensors.items()}
