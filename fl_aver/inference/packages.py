"""Explains a missing package. A small device has no PyTorch, and ONNX is an extra."""

from collections.abc import Iterator
from contextlib import contextmanager

from fl_aver.errors import UserError


@contextmanager
def needing(purpose: str, extra: str = "", otherwise: str = "") -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        wanted = f"'.[{extra}]'" if extra else "fl-aver with its dependencies"
        raise UserError(f"{purpose} needs the package {error.name}. Use pip to install {wanted}{otherwise}.") from error
