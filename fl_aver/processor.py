"""How much of the machine a piece of work may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from fl_aver.errors import UserError


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
