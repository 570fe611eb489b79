"""Tests that need a GPU have `gpu` or `cuda` in their names, so that `pytest -k "gpu or cuda"` finds them."""

import numpy as np
import pytest
import torch

from fl_aver.features.gpu_encoding import GpuEncoder

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def assert_batches_change_nothing(front_end, encoder, windows, device):
    """Against each window alone on the CPU in float32, and bit for bit against other company."""
    with torch.inference_mode():
        alone = [encoder.eval()(torch.tensor(window[None]))[0].numpy() for window in windows]
    encode = GpuEncoder(front_end, encoder, device).encode
    together = encode(windows)
    # TF32 would be off by 1e-4 or more. Storing as float16 rounds by up to 5e-4.
    tolerance = 1e-5 if front_end.dtype == "float32" else 5e-4
    assert np.linalg.norm(alone[0] - alone[-1]) > 10 * tolerance * np.linalg.norm(alone[0])
    for found, expected in zip(together, alone, strict=True):
        assert np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected)
    np.testing.assert_array_equal(encode(windows[:0:-2]), together[:0:-2])
