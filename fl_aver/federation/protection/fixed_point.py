"""Real tensors as unsigned words, whose sum modulo the word's size is exact."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fl_aver.errors import UserError
from fl_aver.tensors import Tensors

# A digit leaves this many bits of its word free, so that 255 of them can be summed.
_CARRY_BITS = 8

Layout = Mapping[str, Sequence[int]]


class FixedPoint(NamedTuple):
    digits: int
    word_bytes: int
    fraction_bits: int

    @property
    def word(self) -> np.dtype:
        return np.dtype(f"<u{self.word_bytes}")

    @property
    def base(self) -> float:
        return 2.0 ** (8 * self.word_bytes - _CARRY_BITS)

    @property
    def largest(self) -> float:
        return self.base**self.digits / 2 ** (self.fraction_bits + 1)

    def length(self, layout: Layout) -> int:
        """The words of these tensors, and a last one that is zero, and so shows whether all masks have cancelled."""
        return self.digits * sum(map(math.prod, layout.values())) + 1

    def encode(self, tensors: Tensors) -> np.ndarray:
        """Each digit lies within half the base of zero, so small values of either sign lose nothing."""
        for name, array in tensors.items():
            if not np.abs(array).max(initial=0) < self.largest:
                raise UserError(
                    f"'{name}' is not finite or is beyond ±{self.largest:.3g}, which secure aggregation cannot sum. "
                    "Is the learning rate too high?"
                )
        rest = np.concatenate([np.empty(0), *(array.ravel() for array in tensors.values())], dtype=np.float64)
        rest *= 2.0**self.fraction_bits
        words = np.zeros(self.digits * len(rest) + 1, f"<i{self.word_bytes}")
        for place in reversed(range(self.digits)):
            digit = np.rint(rest / self.base**place)
            words[place * len(rest) : (place + 1) * len(rest)] = digit
            rest -= digit * self.base**place
        return words.view(self.word)

    def decode(self, summed: np.ndarray, layout: Layout) -> Tensors:
        places = self.base ** np.arange(self.digits) / 2.0**self.fraction_bits
        values = places @ summed[:-1].view(f"<i{self.word_bytes}").reshape(self.digits, -1).astype(np.float64)
        parts = np.split(values, np.cumsum([math.prod(shape) for shape in layout.values()], dtype=int))
        return {name: part.reshape(shape) for (name, shape), part in zip(layout.items(), parts[:-1], strict=True)}


def format_for(kind: str) -> FixedPoint:
    """Statistics come in any unit, and are sent once. Everything else is of a known size, and is sent each round."""
    if kind == "statistics":
        return FixedPoint(digits=3, word_bytes=4, fraction_bits=32)
    return FixedPoint(digits=1, word_bytes=8, fraction_bits=20)
