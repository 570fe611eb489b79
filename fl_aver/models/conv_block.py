"""The convolutional block of MMER's face and speech networks."""

from torch import nn


def conv_block(inputs: int, outputs: int, pool: int = 2, stride: tuple[int, int] = (1, 1)) -> nn.Sequential:
    """Pooling comes before the normalisation, which then has a quarter of the work."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.MaxPool2d(pool) if pool > 1 else nn.Identity(),
        nn.BatchNorm2d(outputs),
        nn.ReLU(),
    )
