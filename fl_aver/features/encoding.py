"""Runs a frozen encoder on the CPU."""

import numpy as np
import torch

from fl_aver.features.front_end import Arithmetic, Encode
from fl_aver.features.kernels import with_kernels


def encode_with(encoder: torch.nn.Module, arithmetic: Arithmetic = "float32") -> Encode:
    """Many threads may call the result."""
    encoder = with_kernels(encoder.eval(), int8=arithmetic == "int8")

    def encode(batch: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, arithmetic == "bfloat16"):
            output = encoder(torch.tensor(batch))
        return (output.float() if output.dtype == torch.bfloat16 else output).numpy()

    return encode
