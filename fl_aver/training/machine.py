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


def _switch(deterministic_cudnn: bool, efficient_attention: bool) -> tuple[bool, bool]:
    """Gives what they were. On a GPU, the memory-efficient attention sums its gradients in no fixed order."""
    before = torch.backends.cudnn.deterministic, torch.backends.cuda.mem_efficient_sdp_enabled()
    torch.backends.cudnn.deterministic = deterministic_cudnn
    torch.backends.cuda.enable_mem_efficient_sdp(efficient_attention)
    return before


class _DeterministicKernels:
    """The switches belong to the whole process, so the last thread to leave puts them back."""

    def __init__(self) -> None:
        self._lock, self._inside, self._before = threading.Lock(), 0, (False, True)

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = _switch(deterministic_cudnn=True, efficient_attention=False)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                _switch(*self._before)


_deterministic_kernels = _DeterministicKernels()


@contextmanager
def computing(threads: int) -> Iterator[None]:
    """For work that draws nothing from the default generators. Any number of threads may be inside."""
    _keep_freed_memory()
    with _deterministic_kernels, torch_threads(threads):
        yield


@contextmanager
def drawing(seed: int) -> Iterator[None]:
    """Lends the default generators, seeded, to one thread at a time, and gives them back as they were."""
    with generator_lock:
        generators = [torch.default_generator]
        if torch.cuda.is_initialized():
            generators.append(torch.cuda.default_generators[torch.cuda.current_device()])
        states = [generator.get_state() for generator in generators]
        for generator in generators:
            generator.manual_seed(seed)
        try:
            yield
        finally:
            for generator, state in zip(generators, states, strict=True):
                generator.set_state(state)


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
