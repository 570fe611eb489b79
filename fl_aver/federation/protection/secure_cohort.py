"""Both sides of a training under secure aggregation: a client's terms, and what the server makes of their sums."""

import numpy as np

from fl_aver.errors import UserError
from fl_aver.federation.link import Link
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection.secure import FEWEST_CLIENTS, SecureAggregation
from fl_aver.federation.protection.summing import SummingCohort
from fl_aver.federation.request import Request
from fl_aver.federation.updates import Update, change_between, is_real
from fl_aver.tensors import Tensors, under_prefix, with_prefix
from fl_aver.training.loop import Learner
from fl_aver.training.plan import Step
from fl_aver.training.rounds import Validation
from fl_aver.training.store import Record

_STATISTICS = ("float16", "float32", "float64", "int32", "int64")


def term(request: Request) -> Tensors:
    client, asked = request.client, (request.job.training, request.step, request.weights)
    match request.fields["kind"]:
        case "statistics":
            # Sums come back as float64, so each name carries its type.
            return {f"{array.dtype}/{name}": array for name, array in client.measure(*asked).items()}
        case "validation":
            return {"validation": np.array(client.validate(*asked) or Validation(0, 0, 0, 0))}
        case "change":
            weights, loss, examples = client.train(*asked)
            change = change_between(request.weights, weights, client.update_scale)
            weighted = {name: array * examples if is_real(array) else array for name, array in change.items()}
            return with_prefix("change", weighted) | {"totals": np.array([examples, loss * examples])}
    raise Withheld("It knows no such sum.")


class SecureCohort(SummingCohort):
    """Losses and validation scores are sums too, so every client's record holds those of the whole federation."""

    def __init__(self, link: Link, learner: Learner) -> None:
        super().__init__(link, learner)
        self.check_size(SecureAggregation.without_masks)
        self._validators = [member for member in link.members if member.trains and member.validates]
        if self.job.training.stopping.needs_validation and len(self._validators) < FEWEST_CLIENTS:
            raise UserError(
                f"Under secure aggregation the stopping rule needs {FEWEST_CLIENTS} clients with validation data. "
                "Raise split.validation, or use stopping.rule=epochs."
            )

    def measure(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        totals, records = self.total("statistics", step, weights, None)
        statistics = {
            name: array.astype(kind) for kind in _STATISTICS for name, array in under_prefix(kind, totals).items()
        }
        return statistics, self._with_left_out(step, records)

    def train(self, step: Step, weights: Tensors, memory: Tensors) -> tuple[Tensors, Tensors, list[Record]]:
        return super().train(step, weights, memory) if self.can_sum(step, self.sampled(step)) else (weights, memory, [])

    def combined_change(self, step: Step, weights: Tensors) -> tuple[Tensors, list[Record]]:
        layout = {name: array.shape for name, array in with_prefix("change", weights).items()} | {"totals": (2,)}
        totals, records = self.total("change", step, weights, layout)
        examples, loss = totals["totals"]
        for record in records:
            record.loss = loss / examples
        means, counters = {}, {}
        for name, array in under_prefix("change", totals).items():
            if is_real(weights[name]):
                means[name] = np.asarray(array / examples, weights[name].dtype)
            else:
                counters[name] = np.asarray(np.ceil(array / len(records)), weights[name].dtype)
        return self.job.strategy.combine([Update(means, 1)]) | counters, records

    def validate(self, step: Step, weights: Tensors) -> dict[str, Validation]:
        members = [member for member in self.sampled(step) if member in self._validators]
        if len(members) < FEWEST_CLIENTS or not self.can_sum(step, members):
            return {}
        totals, records = self.total("validation", step, weights, {"validation": (4,)}, members)
        loss, *counts = totals["validation"]
        return {record.client: Validation(float(loss), *map(round, counts)) for record in records}
