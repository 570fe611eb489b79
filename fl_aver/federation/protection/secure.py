"""`privacy=secagg`: the server learns only sums."""

from collections.abc import Iterable
from typing import Any, ClassVar

from fl_aver.errors import UserError
from fl_aver.federation.privacy import Planned, Privacy, Setup
from fl_aver.settings import settings

# Of two clients, each could subtract its own term from the sum. Above the most, sums would overflow.
FEWEST_CLIENTS, MOST_CLIENTS = 3, 255
HONEST_SERVER = "the server follows the protocol"


def check_masking(clients: int, otherwise: str) -> None:
    if not FEWEST_CLIENTS <= clients <= MOST_CLIENTS:
        raise UserError(
            f"Secure aggregation needs {FEWEST_CLIENTS} to {MOST_CLIENTS} clients with data in every sum, and here are "
            f"{clients}. Change federation.clients or federation.fraction, or use {otherwise}."
        )


def check_summing(study: Setup, name: str) -> None:
    if study.strategy.inspects_updates:
        raise UserError(
            f"{type(study.strategy).__name__} compares single clients' updates, which privacy={name} does not give "
            "the server. Use strategy=fedavg."
        )
    if study.federation.upload != "float32":
        raise UserError(f"privacy={name} cannot sum compressed updates. Use federation.upload=float32.")


@settings
class SecureAggregation(Privacy):
    protects: ClassVar[bool] = True
    without_masks: ClassVar[str] = "privacy=dp privacy.secure_aggregation=false"

    @property
    def masks(self) -> bool:
        return True

    def check(self, study: Setup) -> None:
        check_summing(study, "secagg")
        if study.federation.clients < FEWEST_CLIENTS:
            check_masking(study.federation.clients, self.without_masks)

    def statement(self, jobs: Iterable[Planned] = ()) -> dict[str, Any]:
        return {
            "mechanism": "secure aggregation",
            "trust": HONEST_SERVER,
            "not_covered": "what the sums and the model reveal",
            "epsilon": None,
            "delta": None,
        }
