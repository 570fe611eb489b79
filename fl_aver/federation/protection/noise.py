"""Gaussian noise from the operating system's secure source. No seed has any bearing on it."""

import math
import os

import numpy as np

_BITS = 52


def secure_normal(shape: tuple[int, ...]) -> np.ndarray:
    from scipy.special import ndtri

    whole = np.frombuffer(os.urandom(8 * math.prod(shape)), np.uint64) >> (64 - _BITS)
    return ndtri((whole + 0.5) / 2**_BITS).reshape(shape)
