"""Batches of examples on a device. On a GPU, cached features stay on the card from round to round."""

import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fl_aver.training.cancellation import stop_if_cancelled
from fl_aver.training.examples import Examples

# The share of the card's memory that features may take. What does not fit is sent anew for each pass, in pieces.
RESIDENT_SHARE = 0.25
# A piece holds many batches, since each copy waits for the card.
PIECE_BYTES = 32 << 20
_UPLOAD_ROWS = 512

# By the addresses of the windows. Holding the examples keeps those addresses in use. The oldest entry comes first.
_resident: dict[tuple, tuple[Examples, Tensor]] = {}
_changing = threading.Lock()


def batches(examples: Examples, order: np.ndarray, size: int, device: str) -> Iterator[tuple[Tensor, Tensor]]:
    if device != "cpu" and len(order):
        labels = torch.from_numpy(examples.labels[order]).to(device).split(size)
        for batch in zip(_windows_on_card(examples, order, size, device), labels, strict=True):
            stop_if_cancelled()
            yield batch
        return
    for start in range(0, len(order), size):
        stop_if_cancelled()
        part = order[start : start + size]
        yield torch.from_numpy(examples.take(part)), torch.from_numpy(examples.labels[part])


def _windows_on_card(examples: Examples, order: np.ndarray, size: int, device: str) -> Iterator[Tensor]:
    if (resident := _on_card(examples, device)) is not None:
        for indices in torch.from_numpy(order).to(device).split(size):
            yield resident.index_select(0, indices)
        return
    piece = size * max(PIECE_BYTES // (size * examples.take(order[:1]).nbytes), 1)
    for start in range(0, len(order), piece):
        yield from torch.from_numpy(examples.take(order[start : start + piece])).to(device).split(size)


def _on_card(examples: Examples, device: str) -> Tensor | None:
    windows = [rows for rows in examples.windows if len(rows)]
    room = RESIDENT_SHARE * torch.cuda.get_device_properties(device).total_memory - sum(w.nbytes for w in windows)
    if room < 0 or any(rows.flags.writeable for rows in windows):
        return None
    key = tuple((rows.ctypes.data, len(rows)) for rows in windows)
    with _changing:
        entry = _resident.pop(key, None) or (examples, _upload(examples, device))
        while sum(tensor.nbytes for _, tensor in _resident.values()) > room:
            del _resident[next(iter(_resident))]
        _resident[key] = entry
    entry[1].record_stream(torch.cuda.current_stream())
    return entry[1]


def _upload(examples: Examples, device: str) -> Tensor:
    first = torch.from_numpy(examples.take(np.arange(1)))
    whole = first.new_empty(len(examples), *first.shape[1:], device=device)
    for start in range(0, len(examples), _UPLOAD_ROWS):
        rows = np.arange(start, min(start + _UPLOAD_ROWS, len(examples)))
        whole[start : start + len(rows)].copy_(torch.from_numpy(examples.take(rows)))
    return whole
