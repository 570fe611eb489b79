"""Real tensors as whole digits, which SecAgg+ sums without clipping, rounding or weighting any of them."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fl_aver.errors import UserError
from fl_aver.tensors import Tensors

# The sum of 255 digits fits in 32 bits.
BASE = 2**24

Layout = Mapping[str, Sequence[int]]


class FixedPoint(NamedTuple):
    digits: int
    fraction_bits: int

    @property
    def largest(self) -> float:
        return BASE**self.digits / 2 ** (self.fraction_bits + 1)

    def length(self, layout: Layout) -> int:
        return self.digits * sum(map(math.prod, layout.values()))

    def encode(self, tensors: Tensors) -> np.ndarray:
        """Each digit lies within half the base of zero, so small values of either sign lose nothing."""
        for name, array in tensors.items():
            if not np.abs(array).max(initial=0) < self.largest:
                raise UserError(
                    f"'{name}' is not finite or is beyond ±{self.largest:.3g}, which secure aggregation cannot sum. "
                    "Is the learning rate too high?"
                )
        rest = np.concatenate([array.ravel() for array in tensors.values()], dtype=np.float64)
        rest *= 2.0**self.fraction_bits
        digits = np.empty((self.digits, len(rest)))
        for place in reversed(range(self.digits)):
            np.rint(rest / float(BASE**place), out=digits[place])
            rest -= digits[place] * float(BASE**place)
        return digits.ravel()

    def decode(self, summed: np.ndarray, layout: Layout) -> Tensors:
        places = float(BASE) ** np.arange(self.digits) / 2.0**self.fraction_bits
        values = places @ summed.reshape(self.digits, -1)
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in layout.values()])[:-1])
        return {name: part.reshape(shape) for (name, shape), part in zip(layout.items(), parts, strict=True)}


def format_for(kind: str) -> FixedPoint:
    """Statistics come in any unit, and are sent once. Everything else is of a known size, and is sent each round."""
    return FixedPoint(digits=3, fraction_bits=32) if kind == "statistics" else FixedPoint(digits=2, fraction_bits=20)
