"""MobileNetV2 without its classifier, under the names of timm's weights. Importing timm would take seconds."""

from collections import OrderedDict

from torch import Tensor, nn

# Each block's channels, its units, and the stride of the first of them.
_BLOCKS = ((16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
_STEM, _WIDTH = 32, 1280
_EXPANSION = 6


class Norm(nn.BatchNorm2d):
    """Batch normalisation, and the activation that follows it."""

    def __init__(self, channels: int, linear: bool = False) -> None:
        super().__init__(channels)
        self.activation = nn.Identity() if linear else nn.ReLU6(inplace=True)

    def forward(self, maps: Tensor) -> Tensor:
        return self.activation(super().forward(maps))


class _Unit(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, stride: int, expands: bool) -> None:
        hidden = _EXPANSION * inputs if expands else inputs
        convolutions = {"conv_pw": _pointwise(inputs, hidden)} if expands else {}
        convolutions["conv_dw"] = nn.Conv2d(hidden, hidden, 3, stride, padding=1, groups=hidden, bias=False)
        convolutions["conv_pwl" if expands else "conv_pw"] = _pointwise(hidden, outputs)
        super().__init__()
        for number, (name, convolution) in enumerate(convolutions.items(), 1):
            self.add_module(name, convolution)
            self.add_module(f"bn{number}", Norm(convolution.out_channels, linear=number == len(convolutions)))
        self.residual = inputs == outputs and stride == 1

    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps) + maps if self.residual else super().forward(maps)


def mobilenet_v2() -> nn.Sequential:
    blocks, inputs = nn.Sequential(), _STEM
    for index, (channels, units, stride) in enumerate(_BLOCKS):
        first = _Unit(inputs, channels, stride, expands=index > 0)
        blocks.append(nn.Sequential(first, *(_Unit(channels, channels, 1, expands=True) for _ in range(units - 1))))
        inputs = channels
    stem, head = nn.Conv2d(3, _STEM, 3, stride=2, padding=1, bias=False), _pointwise(inputs, _WIDTH)
    return nn.Sequential(OrderedDict(conv_stem=stem, bn1=Norm(_STEM), blocks=blocks, conv_head=head, bn2=Norm(_WIDTH)))


def _pointwise(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 1, bias=False)
