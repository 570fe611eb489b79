"""AVER's video network: one dense layer on the flattened map, after any blocks that are fine-tuned."""

from torch import Tensor, nn

from fl_aver.models.network import Network

MAP_SIZE = 7 * 7 * 1280


class FrameHead(Network):
    static = True

    def __init__(self, classes: int, blocks: nn.Module | None = None) -> None:
        super().__init__()
        self.blocks = blocks or nn.Identity()
        self.head = dense = nn.Linear(MAP_SIZE, classes)
        nn.init.xavier_uniform_(dense.weight)
        nn.init.zeros_(dense.bias)

    def embed(self, windows: Tensor) -> Tensor:
        return self.blocks(windows.float()).flatten(1)
