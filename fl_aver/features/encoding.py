"""Runs a frozen encoder on the CPU, with cheaper arithmetic where that is allowed."""

import numpy as np
import torch

from fl_aver.features.front_end import Encode
from fl_aver.features.kernels import with_kernels
from fl_aver.processor import offers_bfloat16


def encode_with(encoder: torch.nn.Module, allow_bfloat16: bool = False) -> Encode:
    """Many threads may call the result."""
    if (quicker := with_kernels(encoder, allow_int8=allow_bfloat16)) is not None:
        encoder, halved = quicker, False
    else:
        halved = allow_bfloat16 and offers_bfloat16()
    encoder.eval()

    def encode(batch: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, halved):
            output = encoder(torch.tensor(batch))
        return (output.float() if output.dtype == torch.bfloat16 else output).numpy()

    return encode
