"""Runs a frozen encoder on the CPU or a GPU, in bfloat16 where that is allowed and the hardware offers it."""

from functools import cache

import numpy as np
import torch

from fl_aver.features.front_end import Encode
from fl_aver.features.kernels import with_kernels
from fl_aver.processor import without_tf32

# A smaller encoder runs beside the decoder on every core, since a take is too little work for a GPU.
_GPU_PARAMETERS = 10_000_000


@cache
def offers_bfloat16() -> bool:
    """Decided by what the processor offers and never by timing, so that one machine keeps its bits."""
    # The last two follow ATEN_CPU_CAPABILITY and ONEDNN_MAX_CPU_ISA, which make a processor pass for an older one.
    return bool(
        torch.cpu.get_capabilities().get("avx512_bf16")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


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
