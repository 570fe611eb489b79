"""Runs a frozen encoder on the CPU or a GPU, in bfloat16 where that is allowed and the hardware offers it."""

import numpy as np
import torch

from fl_aver.features.front_end import Encode
from fl_aver.features.kernels import with_kernels
from fl_aver.processor import offers_bfloat16, without_tf32

# A smaller encoder runs beside the decoder on every core, since a take is too little work for a GPU.
_GPU_PARAMETERS = 10_000_000


def encode_with(encoder: torch.nn.Module, allow_bfloat16: bool = False, device: str = "cpu") -> Encode:
    """Many threads may call the result, so that the cores decode while a GPU encodes."""
    if device != "cpu" and sum(parameter.numel() for parameter in encoder.parameters()) >= _GPU_PARAMETERS:
        without_tf32()
        offered = torch.cuda.is_bf16_supported(including_emulation=False)
    elif (quicker := with_kernels(encoder, allow_int8=allow_bfloat16)) is not None:
        encoder, device, offered = quicker, "cpu", False
    else:
        device, offered = "cpu", offers_bfloat16()
    encoder.eval().to(device)

    def encode(batch: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast(device, torch.bfloat16, allow_bfloat16 and offered):
            output = encoder(torch.tensor(batch, device=device)).cpu()
        return (output.float() if output.dtype == torch.bfloat16 else output).numpy()

    return encode
