"""Which of a network's tensors stay with the client in a federated training."""

import numpy as np
from torch import nn

from fl_aver.errors import UserError
from fl_aver.models.discriminant import DiscriminantHead
from fl_aver.models.network import Network
from fl_aver.tensors import Tensors
from fl_aver.training.plan import Personalisation, Training

_NORMALISERS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.GroupNorm, nn.LayerNorm)


def private_names(network: Network, personalisation: Personalisation) -> set[str]:
    """A module of one's own counts as normalisation if it has the attribute `normalises = True`."""
    names: set[str] = set()
    for prefix, module in network.named_modules() if personalisation.private else ():
        normalises = isinstance(module, _NORMALISERS) or getattr(module, "normalises", False)
        if ("head" if prefix == "head" else "normalisation" if normalises else None) in personalisation.private:
            names |= set(module.state_dict(prefix=f"{prefix}."))
    return names


def shareable(statistics: Tensors, network: Network, training: Training, before: Tensors, after: Tensors) -> Tensors:
    """A stage's statistics, less those that give a private part. `after` is the network once it has absorbed them."""
    personalisation = training.personalisation
    sent = {
        name: array for name, array in statistics.items() if network.serves.get(name) not in personalisation.private
    }
    if len(sent) == len(statistics) and not all(
        np.array_equal(before[name], after[name]) for name in private_names(network, personalisation)
    ):
        raise UserError(
            f"The statistics of the {training.name} network would give its private part away. Say in the network's "
            "`serves` which of them only that part needs, or leave personalisation.private out."
        )
    return sent


def is_solved(training: Training, network: Network) -> bool:
    """Whether the finished model follows from its statistics alone. A fine-tuned one only starts from them."""
    return isinstance(network, DiscriminantHead) and not training.branch.descends


def returns_totals(training: Training, network: Network) -> bool:
    """Whether clients get the last stage's totals, to hold their speakers out in turn and to fit sites' own heads."""
    together = training.joint_key is not None and not training.without
    return together and is_solved(training, network) and not training.personalisation.private
