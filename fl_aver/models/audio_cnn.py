"""The audio network of the AVER paper."""

from torch import Tensor, nn
from torch.nn import functional

from fl_aver.models.network import Network


def same_padding(size: int, kernel: int) -> tuple[int, int]:
    """Zeros before and after an axis, as Keras adds them for a stride of 2: the odd one goes after."""
    total = kernel - 2 + size % 2
    return total // 2, total - total // 2


def convolve(layer: nn.Conv2d, maps: Tensor) -> Tensor:
    rows, columns = (same_padding(size, layer.kernel_size[0]) for size in maps.shape[2:])
    return layer(functional.pad(maps, (*columns, *rows)))


class AudioCnnNetwork(Network):
    """Four strided convolutions and two dense layers over 8-bit spectrograms of shape [N, 128, 170]."""

    def __init__(self, classes: int) -> None:
        super().__init__()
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
        maps = (windows.unsqueeze(1).to(self.conv1.weight.dtype) - 128) / 64
        maps = functional.max_pool2d(convolve(self.conv1, maps), 2, ceil_mode=True).relu()
        maps = functional.avg_pool2d(convolve(self.conv2, maps).relu(), 2)
        maps = functional.avg_pool2d(convolve(self.conv3, maps).relu(), 2)
        maps = convolve(self.conv4, maps).relu()
        return self.dropout(self.dense(maps.flatten(1)).relu())
