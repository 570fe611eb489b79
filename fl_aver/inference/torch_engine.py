"""Runs the networks of a run's model folder with PyTorch."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fl_aver.features.front_end import Encode
from fl_aver.inference.bundle import Bundle, DamagedModel, SavedBranch
from fl_aver.processor import torch_threads
from fl_aver.tensors import DamagedFile, load_tensors


class TorchEngine:
    def __init__(self, folder: Path, bundle: Bundle, threads: int = 1) -> None:
        self.folder, self.classes, self.threads = folder, len(bundle.classes), threads

    def encoder(self, saved: SavedBranch) -> Encode | None:
        module = self.encoder_module(saved)
        return None if module is None else self._runner(module)

    def network(self, saved: SavedBranch, client: str) -> Encode:
        return self._runner(self.network_module(saved, client))

    def encoder_module(self, saved: SavedBranch) -> nn.Module | None:
        module = saved.branch.front_end().encoder(pretrained=False)
        return None if module is None else self._filled(module, [saved.encoder] if saved.encoder else [])

    def network_module(self, saved: SavedBranch, client: str) -> nn.Module:
        return self._filled(saved.branch.network(self.classes, pretrained=False), saved.weights[client])

    def _filled(self, module: nn.Module, names: Sequence[str]) -> nn.Module:
        try:
            arrays = {key: array for name in names for key, array in load_tensors(self.folder / name)[0].items()}
            module.load_state_dict({key: torch.tensor(array) for key, array in arrays.items()})
        except DamagedFile as error:
            raise DamagedModel(error.path, "is missing or has changed") from error
        except RuntimeError as error:
            raise DamagedModel(self.folder, "holds weights that do not fit its networks") from error
        return module.eval()

    def _runner(self, module: nn.Module) -> Encode:
        def run(batch: np.ndarray) -> np.ndarray:
            with torch_threads(self.threads), torch.inference_mode():
                return module(torch.tensor(batch)).numpy()

        return run
