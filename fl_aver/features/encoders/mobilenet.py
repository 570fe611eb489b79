"""An ImageNet MobileNetV2, split into a frozen and a trainable part."""

from itertools import pairwise

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from fl_aver.errors import UserError
from fl_aver.features.encoders.mobilenet_v2 import Norm, mobilenet_v2
from fl_aver.features.pretrained import pretrained_file

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def split_mobilenet(weights: str | None, trainable_blocks: int) -> tuple[nn.Sequential, nn.Sequential]:
    """The last 1x1 convolution goes with the last block."""
    model = mobilenet_v2()
    if weights is not None:
        try:
            published = load_file(pretrained_file(weights))
            model.load_state_dict({name: value for name, value in published.items() if "classifier" not in name})
        except (SafetensorError, RuntimeError) as error:
            raise UserError(f"'{weights}' is not a safetensors file of timm's mobilenetv2_100.") from error
    conv_stem, bn1, blocks, conv_head, bn2 = model.children()
    layers = [conv_stem, bn1, *blocks.children(), conv_head, bn2]
    frozen = len(layers) - (trainable_blocks + 2 if trainable_blocks else 0)
    return nn.Sequential(*layers[:frozen]), nn.Sequential(*layers[frozen:])


def fold_normalisation(module: nn.Module) -> None:
    """Merges each batch normalisation into its convolution: quicker, and no statistic drifts between clients."""
    for (conv_name, conv), (norm_name, norm) in pairwise(list(module.named_children())):
        if isinstance(conv, nn.Conv2d) and isinstance(norm, Norm):
            setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
            setattr(module, norm_name, norm.activation)
    for child in module.children():
        fold_normalisation(child)


class FrozenTrunk(nn.Module):
    """Maps uint8 pictures [N, height, width, 3] to feature maps."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.layers = layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("mean", 255 * torch.tensor(_IMAGENET_MEAN))
        self.register_buffer("deviation", 255 * torch.tensor(_IMAGENET_DEVIATION))

    def forward(self, pictures: Tensor) -> Tensor:
        # Channels go first before the scaling, since ONNX Runtime broadcasts slowly over a last axis of 3.
        centred = pictures.permute(0, 3, 1, 2).float() - self.mean[:, None, None]
        return self.layers(centred / self.deviation[:, None, None])
