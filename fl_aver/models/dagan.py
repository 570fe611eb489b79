"""A small data-augmentation GAN (Antoniou, Storkey and Edwards, 2017) for face crops."""

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn import functional

from fl_aver.models.network import Network

_NOISE = 16
# Keeps a new face near a real one of its class, without which so small a GAN drifts from the expression.
_ANCHOR = 1.0


def _halving(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2))


def _doubling(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1), nn.LeakyReLU(0.2))


class _Generator(nn.Module):
    """A U-Net with noise at its narrowest point. It gives a change to the face that it is shown."""

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([_halving(1, 16), _halving(16, 32), _halving(32, 32)])
        last = nn.ConvTranspose2d(32, 1, 4, 2, 1, bias=False)
        # It starts by changing nothing, so a client with little data gets near copies, not noise.
        nn.init.zeros_(last.weight)
        self.up = nn.ModuleList([_doubling(32 + _NOISE, 32), _doubling(64, 16), last])

    def forward(self, faces: Tensor) -> Tensor:
        maps = [faces]
        for layer in self.down:
            maps.append(layer(maps[-1]))
        change = torch.randn(len(faces), _NOISE, 1, 1, device=faces.device).expand(-1, -1, *maps[-1].shape[2:])
        for layer in self.up:
            change = layer(torch.cat([change, maps.pop()], dim=1))
        return faces + change.tanh()


class DaganNetwork(Network):
    """The critic sees a face beside either another of its class, here of its sequence, or one generated from it.

    In training, `forward` gives both players' losses in one sum, each reaching its own weights alone, so that the
    ordinary loop trains it. Otherwise it gives new windows.
    """

    def __init__(self) -> None:
        super().__init__()
        self.generator = _Generator()
        self.head = nn.Sequential(_halving(2, 16), _halving(16, 32), _halving(32, 32), nn.Conv2d(32, 1, 3))

    def forward(self, windows: Tensor) -> Tensor:
        faces = windows.float() / 127.5 - 1
        if not self.training:
            made = self.generator(faces.flatten(0, 1).unsqueeze(1)).view_as(faces)
            return ((made + 1) * 127.5).round().clamp(0, 255).to(torch.uint8)
        # Plain numbers, since a GPU would have to be waited for to take a tensor of indices.
        order = torch.randperm(faces.shape[1]).tolist()
        shown, other = faces[:, order[0], None].contiguous(), faces[:, order[-1], None].contiguous()
        made = self.generator(shown)
        real, fake = torch.cat([shown, other], dim=1), torch.cat([shown, made], dim=1)
        fixed_critic = {name: weight.detach() for name, weight in self.head.named_parameters()}
        critic = (self.head(real) - 1).square().mean() + self.head(fake.detach()).square().mean()
        fooling = (functional_call(self.head, fixed_critic, fake) - 1).square().mean()
        return critic + fooling + _ANCHOR * functional.l1_loss(made, other)

    def loss(self, scores: Tensor, labels: Tensor) -> Tensor:
        return scores
