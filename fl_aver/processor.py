"""What the machine offers, and how much of it a piece of work may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from fl_aver.errors import UserError


def cores() -> int:
    return os.process_cpu_count() or 1


@cache
def instruction_set() -> str:
    """PyTorch's name for it, such as AVX2 or AVX512, or AVX512_BF16 where bfloat16 is native too.

    Kernels and precision are chosen by this and never by timing, so that one machine keeps its bits. It follows
    ATEN_CPU_CAPABILITY and ONEDNN_MAX_CPU_ISA, which make a processor pass for an older one.
    """
    import torch

    name = torch.backends.cpu.get_cpu_capability()
    native = name == "AVX512" and torch.cpu.get_capabilities().get("avx512_bf16")
    return "AVX512_BF16" if native and torch.ops.mkldnn._is_mkldnn_bf16_supported() else name


def offers_bfloat16() -> bool:
    return instruction_set() == "AVX512_BF16"


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    import torch

    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def without_tf32() -> None:
    """On a GPU, cuDNN would otherwise round the inputs of float32 convolutions and LSTMs to 10 bits."""
    import torch

    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def resolve_device(device: str) -> str:
    import torch

    if device == "cpu":
        return device
    if device == "cuda" and not torch.cuda.is_available():
        raise UserError("device=cuda, but PyTorch finds no CUDA GPU on this machine. Use device=auto or device=cpu.")
    return "cuda" if torch.cuda.is_available() else "cpu"
