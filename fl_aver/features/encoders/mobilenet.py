"""An ImageNet MobileNetV2, split into a frozen and a trainable part."""

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from fl_aver.errors import UserError
from fl_aver.features.pretrained import pretrained_file


def split_mobilenet(weights: str | None, trainable_blocks: int) -> tuple[nn.Sequential, nn.Sequential]:
    """The last 1x1 convolution goes with the last block."""
    model = timm.create_model("mobilenetv2_100")
    if weights is not None:
        try:
            model.load_state_dict(load_file(pretrained_file(weights)))
        except (SafetensorError, RuntimeError) as error:
            raise UserError(f"'{weights}' is not a safetensors file of timm's mobilenetv2_100.") from error
    conv_stem, bn1, blocks, conv_head, bn2, *_classifier = model.children()
    layers = [conv_stem, bn1, *blocks.children(), conv_head, bn2]
    frozen = len(layers) - (trainable_blocks + 2 if trainable_blocks else 0)
    return nn.Sequential(*layers[:frozen]), nn.Sequential(*layers[frozen:])


class FrozenTrunk(nn.Module):
    """Maps uint8 pictures [N, height, width, 3] to feature maps."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, layers: nn.Sequential) -> None:
        super().__init__()
        self.layers = layers.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.register_buffer("mean", 255 * torch.tensor(IMAGENET_DEFAULT_MEAN))
        self.register_buffer("deviation", 255 * torch.tensor(IMAGENET_DEFAULT_STD))

    def forward(self, pictures: Tensor) -> Tensor:
        return self.layers(((pictures.float() - self.mean) / self.deviation).permute(0, 3, 1, 2))
