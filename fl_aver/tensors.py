"""Named arrays, and the checksummed safetensors files that hold them."""

import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from fl_aver.errors import UserError
from fl_aver.files import replacing

Tensors = dict[str, np.ndarray]


class DamagedFile(UserError):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is damaged or missing."


def save_tensors(path: Path, tensors: Mapping[str, np.ndarray], facts: Mapping[str, Any] | None = None) -> None:
    packed = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    text = json.dumps(facts or {})
    # One entry, since safetensors writes several in an order that changes from run to run.
    metadata = {"fl-aver": f"{_checksum(packed, text)} {text}"}
    with replacing(path) as scratch:
        # safetensors makes a file that only its owner can read, whatever the umask says.
        scratch.touch()
        mode = scratch.stat().st_mode
        try:
            save_file(packed, scratch, metadata)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path}: {error}") from error
        scratch.chmod(mode)


def load_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    """The arrays, and the facts that were saved with them."""
    try:
        with safe_open(path, framework="np") as file:
            tensors = {name: file.get_tensor(name) for name in file.offset_keys()}
            checksum, _, text = (file.metadata() or {}).get("fl-aver", "").partition(" ")
    except (SafetensorError, FileNotFoundError) as error:
        # safetensors says the same of a file that it may not read.
        if path.exists() and not os.access(path, os.R_OK):
            raise PermissionError(f"You may not read {path}. Its owner can allow it with: chmod a+r FILE") from error
        raise DamagedFile(path) from error
    if checksum != _checksum(tensors, text):
        raise DamagedFile(path)
    return tensors, json.loads(text)


def with_prefix(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    return {f"{prefix}/{name}": array for name, array in tensors.items()}


def under_prefix(prefix: str, tensors: Mapping[str, np.ndarray]) -> Tensors:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in tensors.items() if name.startswith(start)}


def _checksum(tensors: Tensors, text: str) -> str:
    checksum = zlib.crc32(text.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].data, zlib.crc32(name.encode(), checksum))
    return f"{checksum:08x}"
