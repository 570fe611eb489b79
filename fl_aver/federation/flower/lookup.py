"""Finds the strategy or the mod that a config names: one of Flower's by its name, or any other by its import path."""

import pkgutil
from inspect import isabstract
from typing import Any

from flwr.clientapp import mod as stock_mods
from flwr.serverapp import strategy as stock_strategies

from fl_aver.errors import UserError, suggestion

_TREES = "it joins XGBoost's trees, and fl-aver trains networks. Choose another, such as FedAvg"
_MASKS = "it needs the server of Flower's legacy API. For secure aggregation, set privacy=secagg"
_OLD = "it reads the messages of Flower's legacy API. Take the mod of this name from flwr.clientapp.mod"
_UNUSABLE = {"FedXgbBagging": _TREES, "FedXgbCyclic": _TREES, "secagg_mod": _MASKS, "secaggplus_mod": _MASKS}


def find_strategy(name: str) -> type[stock_strategies.Strategy]:
    found = _find(name, stock_strategies, "strategy.name")
    if not (isinstance(found, type) and issubclass(found, stock_strategies.Strategy)) or isabstract(found):
        raise UserError(
            f"strategy.name={name} must be a subclass of flwr.serverapp.strategy.Strategy with all its methods."
        )
    return found


def find_mod(name: str) -> Any:
    found = _find(name, stock_mods, "federation.mods")
    if getattr(found, "__module__", "").startswith("flwr.client.mod."):
        raise UserError(f"federation.mods cannot be {name}: {_OLD}.")
    if isinstance(found, type) or not callable(found):
        raise UserError(
            f"federation.mods names {name}, which is no mod. For a class, make an object of it in a module of your "
            "own, and name that."
        )
    return found


def _find(name: str, stock: Any, setting: str) -> Any:
    module, _, attribute = name.rpartition(".")
    if attribute in _UNUSABLE and module.partition(".")[0] in ("", "flwr"):
        raise UserError(f"{setting} cannot be {name}: {_UNUSABLE[attribute]}.")
    if not module and name not in stock.__all__:
        raise UserError(f"{setting}: Flower has no '{name}'. {suggestion(name, stock.__all__)}")
    try:
        return pkgutil.resolve_name(f"{module or stock.__name__}:{attribute}")
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"{setting}: cannot import '{name}': {error}. Is its package installed?") from error
