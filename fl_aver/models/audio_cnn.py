"""The audio network of the AVER paper."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fl_aver.models.fourier_conv import fourier_conv
from fl_aver.models.network import Network
from fl_aver.models.strided_conv import direct_conv, gathered_pooled_conv, pooled_conv, small_conv
from fl_aver.processor import instruction_set

# Transforming the kernel costs as much as convolving this many windows directly.
_FOURIER_BATCH = 5
# The first layer takes so few pictures at a time that their unpooled maps stay in the processor's cache.
_PICTURES = 4


class AudioCnnNetwork(Network):
    """Four strided convolutions and two dense layers over 8-bit spectrograms of shape [N, 128, 170]."""

    static = True

    def __init__(self, classes: int, allows_bfloat16: bool = True) -> None:
        super().__init__()
        self.allows_bfloat16 = allows_bfloat16
        self.conv1 = nn.Conv2d(1, 64, 7, stride=2)
        self.conv2 = nn.Conv2d(64, 128, 7, stride=2)
        self.conv3 = nn.Conv2d(128, 256, 3, stride=2)
        self.conv4 = nn.Conv2d(256, 512, 3, stride=2)
        self.dense = nn.Linear(1024, 4096)
        self.dropout = nn.Dropout(0.5)
        self.head = nn.Linear(4096, classes)
        for name, parameter in self.named_parameters():
            (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)

    def embed(self, windows: Tensor) -> Tensor:
        pictures = (windows.to(self.conv1.weight.dtype) - 96) / 64
        # Scores are always computed in float32, so that a model predicts the same on every processor.
        if self.training and self.allows_bfloat16 and pictures.is_cpu and instruction_set() == "AVX512_BF16":
            with torch.autocast("cpu", torch.bfloat16, cache_enabled=False):
                return self._hidden(pictures).to(pictures.dtype)
        return self._hidden(pictures)

    def _hidden(self, pictures: Tensor) -> Tensor:
        # An exported graph keeps to standard operations, which take a batch of any size.
        plain = torch.compiler.is_compiling() or torch.jit.is_tracing()
        conv = direct_conv
        # ReLU and max pooling commute, and pooling first leaves a quarter of the work.
        if not plain and pictures.is_cpu:
            maps = torch.cat([pooled_conv(self.conv1, part) for part in pictures.split(_PICTURES)]).relu_()
        elif not plain and pictures.is_cuda and torch.is_autocast_enabled("cuda"):
            halved = pictures.to(torch.get_autocast_dtype("cuda"))
            maps = gathered_pooled_conv(halved, *self.conv1.parameters()).relu()
        else:
            maps = pooled_conv(self.conv1, pictures).relu()
        if not plain and pictures.is_cpu and _gains_from_fourier(len(pictures)):
            maps, conv = fourier_conv(maps, *self.conv2.parameters()), small_conv
        else:
            maps = conv(self.conv2, maps)
        maps = functional.avg_pool2d(maps.relu().contiguous(memory_format=torch.channels_last), 2)
        maps = functional.avg_pool2d(conv(self.conv3, maps).relu(), 2)
        maps = conv(self.conv4, maps).relu()
        return self.dropout(self.dense(maps.flatten(1)).relu())


def _gains_from_fourier(batch: int) -> bool:
    """With AVX-512, PyTorch's own channels-last convolutions are quicker."""
    return batch >= _FOURIER_BATCH and not instruction_set().startswith("AVX512")
