"""Batches of examples on a device. On a GPU, cached features stay on the card from round to round."""

import threading
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fl_aver.training.cancellation import stop_if_cancelled
from fl_aver.training.examples import Examples

# The share of the card's memory that features may take. What does not fit is sent a batch at a time.
RESIDENT_SHARE = 0.25
_UPLOAD_ROWS = 512

# By the addresses of the windows. Holding the examples keeps those addresses in use. The oldest entry comes first.
_resident: dict[tuple, tuple[Examples, Tensor]] = {}
_changing = threading.Lock()


def batches(examples: Examples, order: np.ndarray, size: int, device: str) -> Iterator[tuple[Tensor, Tensor]]:
    if device != "cpu" and len(order) and (resident := _on_card(examples, device)) is not None:
        rows, labels = (torch.from_numpy(array).to(device).split(size) for array in (order, examples.labels[order]))
        for indices, answers in zip(rows, labels, strict=True):
            stop_if_cancelled()
            yield resident.index_select(0, indices), answers
        return
    for start in range(0, len(order), size):
        stop_if_cancelled()
        part = order[start : start + size]
        yield torch.from_numpy(examples.take(part)).to(device), torch.from_numpy(examples.labels[part]).to(device)


def _on_card(examples: Examples, device: str) -> Tensor | None:
    windows = [rows for rows in examples.windows if len(rows)]
    room = RESIDENT_SHARE * torch.cuda.get_device_properties(device).total_memory - sum(w.nbytes for w in windows)
    if room < 0:
        return None
    if any(rows.flags.writeable for rows in windows):
        # They may change, so they are sent anew for each pass. A copy for each batch would wait for the card.
        return _upload(examples, device)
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
