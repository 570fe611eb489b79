"""torchvision's MobileNetV2 with ImageNet weights, split into a frozen and a trainable part."""

from collections import OrderedDict
from itertools import groupby, pairwise

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torchvision.models.mobilenetv2 import InvertedResidual, MobileNetV2

from fl_aver.errors import UserError
from fl_aver.features.kernels import FusedConvolutions, HasKernels, Residual
from fl_aver.features.pretrained import pretrained_file

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# What the hub's weights, and therefore saved models, call a unit's layers. The very first unit does not expand.
_EXPANDING = ("conv_pw", "bn1", "act1", "conv_dw", "bn2", "act2", "conv_pwl", "bn3")
_FIRST = ("conv_dw", "bn1", "act1", "conv_pw", "bn2")


def split_mobilenet(weights: str | None, trainable_blocks: int) -> tuple[nn.Sequential, nn.Sequential]:
    """A block is a run of units of one width. The last 1x1 convolution goes with the last block."""
    (conv_stem, bn1, act1), *units, (conv_head, bn2, act2) = MobileNetV2(num_classes=1).features
    blocks = [nn.Sequential(*map(_renamed, run)) for _, run in groupby(units, lambda unit: unit.out_channels)]
    if weights is not None:
        parts = {
            "conv_stem": conv_stem,
            "bn1": bn1,
            "blocks": nn.ModuleList(blocks),
            "conv_head": conv_head,
            "bn2": bn2,
        }
        _load(nn.ModuleDict(parts), weights)
    # The stem is never trained.
    stem = [fuse_conv_bn_eval(conv_stem.eval(), bn1.eval()), act1]
    layers = [*stem, *blocks, conv_head, bn2, act2]
    frozen = len(stem) + len(blocks) - trainable_blocks if trainable_blocks else len(layers)
    return nn.Sequential(*layers[:frozen]), nn.Sequential(*layers[frozen:])


def _renamed(unit: InvertedResidual) -> nn.Sequential:
    layers = [module for module in unit.modules() if not list(module.children())]
    named = OrderedDict(zip(_FIRST if len(layers) == len(_FIRST) else _EXPANDING, layers, strict=True))
    return Residual(named) if unit.use_res_connect else nn.Sequential(named)


def _load(model: nn.Module, weights: str) -> None:
    try:
        published = load_file(pretrained_file(weights))
        model.load_state_dict({name: value for name, value in published.items() if "classifier" not in name})
    except (SafetensorError, RuntimeError) as error:
        raise UserError(f"'{weights}' is not a safetensors file of timm's mobilenetv2_100.") from error


def fold_normalisation(module: nn.Module) -> None:
    """Merges each batch normalisation into its convolution: quicker, and no statistic drifts between clients."""
    for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d):
            setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, nn.Identity())
    for child in module.children():
        fold_normalisation(child)


class FrozenTrunk(HasKernels):
    """Maps uint8 pictures [N, height, width, 3] to feature maps."""

    mean: Tensor
    deviation: Tensor
    layers: nn.Module

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self._layout = torch.channels_last
        self.layers = layers.to(memory_format=self._layout)  # type: ignore[call-overload]
        self.register_buffer("mean", 255 * torch.tensor(_IMAGENET_MEAN))
        self.register_buffer("deviation", 255 * torch.tensor(_IMAGENET_DEVIATION))

    def forward(self, pictures: Tensor) -> Tensor:
        # Channels go first before the scaling, since ONNX Runtime broadcasts slowly over a last axis of 3.
        levels = pictures.permute(0, 3, 1, 2).to(torch.float32, copy=True, memory_format=self._layout)
        return self.layers(levels.sub_(self.mean[:, None, None]).div_(self.deviation[:, None, None]))

    def use_kernels(self, int8: bool) -> None:
        self._layout = torch.contiguous_format
        self.layers = FusedConvolutions(self.layers, (len(self.mean), None, None))
