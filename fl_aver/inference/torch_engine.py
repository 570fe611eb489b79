"""Runs the networks of a run's model folder with PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fl_aver.branches.joined import Joined
from fl_aver.features.encoding import encode_with
from fl_aver.features.front_end import Arithmetic, Encode
from fl_aver.inference.bundle import Bundle, DamagedModel, SavedBranch
from fl_aver.models.discriminant import distance
from fl_aver.models.linear_head import LinearHead
from fl_aver.models.network import Network
from fl_aver.processor import torch_threads
from fl_aver.tensors import DamagedFile, load_tensors


def module_runner(module: nn.Module, threads: int = 1, arithmetic: Arithmetic = "float32") -> Encode:
    encode = encode_with(module, arithmetic)

    def run(batch: np.ndarray) -> np.ndarray:
        with torch_threads(threads):
            return encode(batch)

    return run


class _ScoresAndMore(nn.Module):
    """Each row holds the scores, and then the last hidden layer or its distance from the training data, or both."""

    def __init__(self, network: Network, with_hidden: bool, with_distance: bool) -> None:
        super().__init__()
        self.network, self.with_hidden, self.with_distance = network, with_hidden, with_distance

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        hidden = self.network.embed(windows)
        # Only a closed-form head has a distance, and its own `forward` costs next to nothing.
        parts = [self.network(windows) if self.with_distance else self.network.head(hidden)]
        return torch.cat(parts + [hidden] * self.with_hidden + [distance(hidden)] * self.with_distance, dim=1)


class TorchEngine:
    def __init__(self, folder: Path, bundle: Bundle, threads: int = 1) -> None:
        self.folder, self.bundle, self.threads = folder, bundle, threads

    def encoder(self, saved: SavedBranch) -> Encode | None:
        if (module := self.encoder_module(saved)) is None:
            return None
        return module_runner(module, self.threads, saved.branch.front_end().arithmetic)

    def network(self, saved: SavedBranch, client: str) -> Encode:
        return module_runner(self.network_module(saved, client), self.threads)

    def encoder_module(self, saved: SavedBranch) -> nn.Module | None:
        module = saved.branch.front_end().encoder(pretrained=False)
        return None if module is None else self._filled(module, [saved.encoder] if saved.encoder else [])

    def typical(self, saved: SavedBranch, client: str) -> np.ndarray | None:
        """A linear head's features are centred on the training data, so their mean scores are its bias."""
        network = self.trained_network(saved, client)
        return network.head.bias.detach().numpy() if isinstance(network, LinearHead) else None

    def trained_network(self, saved: SavedBranch, client: str) -> Network:
        network = saved.branch.network(len(self.bundle.classes), pretrained=False)
        self._filled(network, saved.weights[client])
        network.borrow(lambda: self._tensors([saved.encoder] if saved.encoder else []))
        return network

    def network_module(self, saved: SavedBranch, client: str) -> nn.Module:
        network, with_distance = self.trained_network(saved, client), saved.familiar is not None
        with_hidden = self.bundle.fuses_hidden and not isinstance(saved.branch, Joined)
        return _ScoresAndMore(network, with_hidden, with_distance).eval() if with_hidden or with_distance else network

    def _filled(self, module: nn.Module, names: Sequence[str]) -> nn.Module:
        try:
            module.load_state_dict(self._tensors(names))
        except RuntimeError as error:
            raise DamagedModel(self.folder, "holds weights that do not fit its networks") from error
        return module.eval()

    def _tensors(self, names: Sequence[str]) -> dict[str, torch.Tensor]:
        try:
            return {key: torch.tensor(a) for name in names for key, a in load_tensors(self.folder / name)[0].items()}
        except DamagedFile as error:
            raise DamagedModel(error.path, "is missing or has changed") from error
