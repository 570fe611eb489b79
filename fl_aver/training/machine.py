"""The conditions under which a network is quick, and gives the same bits whatever other threads are doing."""

import ctypes
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor, nn

from fl_aver.processor import torch_threads

# PyTorch's default generators belong to the whole process.
generator_lock = threading.RLock()

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3


@cache
def _keep_freed_memory() -> None:
    """glibc returns large blocks to the system, and faulting them in again costs a quarter of each step."""
    if platform.libc_ver()[0] == "glibc":
        for option, megabytes in ((_M_MMAP_THRESHOLD, 32), (_M_TOP_PAD, 64), (_M_TRIM_THRESHOLD, 1024)):
            ctypes.CDLL(None).mallopt(option, megabytes << 20)


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """For work that draws nothing from the default generators. Any number of threads may be inside."""
    _keep_freed_memory()
    torch.backends.cudnn.deterministic = True
    with torch_threads(threads):
        yield


@contextmanager
def drawing(seed: int) -> Iterator[None]:
    """Lends the default generators, seeded, to one thread at a time."""
    with generator_lock:
        torch.default_generator.manual_seed(seed)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)
        yield


@contextmanager
def reproducibly(threads: int, seed: int = 0) -> Iterator[None]:
    with computing(threads), drawing(seed):
        yield


class _OwnDropout(nn.Dropout):
    def __init__(self, p: float, generator: torch.Generator) -> None:
        super().__init__(p)
        self.generator = generator

    def forward(self, values: Tensor) -> Tensor:
        if not self.training or not 0 < self.p < 1:
            return super().forward(values)
        kept = torch.rand(values.shape, generator=self.generator, device=values.device) >= self.p
        return values * kept / (1 - self.p)


def give_dropout(network: nn.Module, generator: torch.Generator) -> None:
    """Makes each `nn.Dropout` draw from `generator` in place of the default one."""
    for name, module in list(network.named_modules(remove_duplicate=False)):
        if type(module) is nn.Dropout:
            network.set_submodule(name, _OwnDropout(module.p, generator))
