"""Runs a frozen encoder on the CPU, in bfloat16 where that is allowed and the processor has instructions for it."""

from functools import cache

import numpy as np
import torch

from fl_aver.features.front_end import Encode


@cache
def offers_bfloat16() -> bool:
    """Decided by what the processor offers and never by timing, so that one machine keeps its bits."""
    # The last two follow ATEN_CPU_CAPABILITY and ONEDNN_MAX_CPU_ISA, which make a processor pass for an older one.
    return bool(
        torch.cpu.get_capabilities().get("avx512_bf16")
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    )


def encode_with(encoder: torch.nn.Module, allow_bfloat16: bool = False) -> Encode:
    """On the CPU beside the decoder, also where there is a GPU: one take's batch is too small to gain from it."""
    encoder.eval()

    def encode(batch: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, allow_bfloat16 and offers_bfloat16()):
            output = encoder(torch.tensor(batch))
        return (output.float() if output.dtype == torch.bfloat16 else output).numpy()

    return encode
