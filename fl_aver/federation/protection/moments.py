"""A private normaliser: the features' mean, one scale for them all, and the classes' counts.

No bound on the features is known beforehand. So a first release finds their typical length, a second sums them clipped
to that length, and a third finds their typical distance from that mean.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from fl_aver.federation.protection.fixed_point import Layout
from fl_aver.federation.protection.units import BOUND, Units, clipping_factor
from fl_aver.models.network import Network
from fl_aver.tensors import Tensors

STAGE = "moments"
# Each release's part of a training's budget.
SHARES = {"lengths": 0.02, "mean": 0.06, "distances": 0.02}
# Histograms have two bins to each power of two.
_EXPONENTS = np.arange(-8, 16, 0.5)
# A unit adds this much to a bin, and at most this much to the classes. The squares add up to 1.
_BIN, _CLASS = 0.8 * BOUND, 0.6 * BOUND


def histogram(network: Network, units: Units, centre: np.ndarray, classes: int) -> Tensors:
    bins, counts = np.zeros(len(_EXPONENTS)), np.zeros(classes)
    for shares, mean, squares in _summaries(network, units):
        distance = np.sqrt(max((squares - 2 * centre * mean + centre**2).sum(), 1e-30))
        bins[np.abs(_EXPONENTS - np.log2(distance)).argmin()] += _BIN
        counts += _CLASS * shares
    return {"bins": bins, "classes": counts}


def clipped_sum(network: Network, units: Units, radius: float, features: int) -> Tensors:
    total = np.zeros(features)
    for _, mean, _ in _summaries(network, units):
        total += mean * clipping_factor(float(np.linalg.norm(mean)), radius)
    return {"sum": total}


def _summaries(network: Network, units: Units) -> Iterator[tuple[np.ndarray, ...]]:
    """Over each unit's windows: the share of each class, and the mean of the features and of their squares."""
    for indices in units.windows:
        parts = [network.measure(STAGE, *batch) for batch in units.batches(indices, 1024)]
        sums = [torch.stack([part[name] for part in parts]).double().sum(0) for name in ("counts", "sums", "squares")]
        if all(tensor.isfinite().all() for tensor in sums):
            yield tuple(tensor.cpu().numpy() / len(indices) for tensor in sums)


# Takes the kind of release, its question and its layout, and gives the noisy sum and the noise's deviation.
Ask = Callable[[str, Tensors, Layout], tuple[Tensors, float]]


def estimate(ask: Ask, features: int, classes: int) -> Tensors:
    """The server's side. It gives totals from which a network's `absorb` gets the estimates back."""
    layout = {"bins": _EXPONENTS.shape, "classes": (classes,)}
    lengths, noise = ask("lengths", {"centre": np.zeros(features)}, layout)
    radius = 1.1 * _typical(lengths["bins"])
    summed, sum_noise = ask("mean", {"radius": np.array(radius)}, {"sum": (features,)})
    count = max(lengths["classes"].sum() / _CLASS, noise * classes**0.5 / _CLASS)
    # James and Stein's shrinkage: a sum that is mostly noise would move the features away from their centre.
    trust = max(1 - features * sum_noise**2 / np.square(summed["sum"]).sum(), 0)
    mean = trust * summed["sum"] * radius / count
    distances, _ = ask("distances", {"centre": mean}, layout)
    variance = _typical(distances["bins"]) ** 2 / features
    counts = np.maximum((lengths["classes"] + distances["classes"]) / 2, max(noise, _CLASS)) / _CLASS
    total = counts.sum(keepdims=True)
    return {"counts": counts, "present": total, "sums": total * mean, "squares": total * (mean**2 + variance)}


def _typical(bins: np.ndarray) -> float:
    """The middle of the highest peak. A median would add up the noise of all the empty bins."""
    peak = int(np.convolve(bins, [0.5, 1, 0.5], "same").argmax())
    near = slice(max(peak - 1, 0), peak + 2)
    return float(2 ** np.average(_EXPONENTS[near], weights=bins[near].clip(1e-9)))
