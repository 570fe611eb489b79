"""The conditions under which a network gives the same bits every time."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from fl_aver.processor import torch_threads


@contextmanager
def reproducibly(threads: int, seed: int = 0) -> Iterator[None]:
    torch.backends.cudnn.deterministic = True
    torch.manual_seed(seed)
    with torch_threads(threads):
        yield
