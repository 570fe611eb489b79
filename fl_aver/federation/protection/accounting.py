"""Every release is a sum of sensitivity 1 with Gaussian noise, and its cost is one over the noise's variance.

Costs add: any sequence of such releases is exactly as private as a single one that costs their sum (Dong, Roth and Su,
"Gaussian Differential Privacy", corollary 3.3). dp-accounting converts between a cost and epsilon.
"""

from functools import cache
from importlib.util import find_spec

from fl_aver.errors import UserError


def require_accountant() -> None:
    if find_spec("dp_accounting") is None:
        raise UserError("Differential privacy needs its accountant. Install it: pip install '.[privacy]'")


@cache
def affordable_cost(epsilon: float, delta: float) -> float:
    from dp_accounting import get_sigma_gaussian

    return float(get_sigma_gaussian(epsilon, delta)) ** -2


def epsilon_of(cost: float, delta: float) -> float:
    from dp_accounting import get_epsilon_gaussian

    return float(get_epsilon_gaussian(cost**-0.5, delta)) if cost else 0.0
