"""Which of a network's tensors stay with the client in a federated training."""

from torch import nn

from fl_aver.models.discriminant import DiscriminantHead
from fl_aver.models.network import Network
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


def fits_site_heads(training: Training, network: Network) -> bool:
    """Whether each site ends a training by fitting a head of its own from the federation's totals."""
    together = training.sites and training.joint_key is not None and not training.without
    return together and isinstance(network, DiscriminantHead) and not training.personalisation.private
