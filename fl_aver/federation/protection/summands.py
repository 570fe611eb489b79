"""A client's reply as a term of a masked sum, and that sum as the reply of one client that held everyone's data.

A round's change and a validation score are ratios of two sums. Where a sum lacks some of the clients, all terms are
multiplied by a secret that those in it share. The ratio stays, and the server cannot subtract total weights.
"""

from typing import Any, NamedTuple

import numpy as np

from fl_aver.federation.flower.records import Payload
from fl_aver.federation.updates import is_real
from fl_aver.tensors import Tensors

CONTRIBUTE = "train.contribute"
# The messages that ask for each kind where nothing is protected.
OPEN_ACTIONS = {"statistics": "query.statistics", "change": "train", "validation": "evaluate"}
RATIOS = ("change", "validation")
_TOTALS = "totals"
_TYPES = ("float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8")
# A blinded validation score is read as that of so many utterances.
_UTTERANCES = 10**6


class Blinding(NamedTuple):
    factor: float
    # The client's own. Whole numbers, or multiples of a float's last bit, would show the factor without some noise.
    dither: np.random.Generator

    def blur(self, values: np.ndarray | float, grain: np.ndarray | float) -> np.ndarray:
        return np.asarray(values + grain * self.dither.uniform(-0.5, 0.5, np.shape(values)))


def as_term(kind: str, reply: Payload, weights: Tensors, blinding: Blinding | None) -> Tensors:
    """Sums come back as float64, so each name carries its type."""
    tensors, totals = reply.tensors, []
    types = {name: array.dtype.name for name, array in tensors.items()}
    if kind == "validation":
        totals = list(reply.fields["validation"] or (0, 0, 0, 0))
        if blinding:
            totals[2] = blinding.blur(totals[2], 1)
    elif kind == "change":
        examples = reply.fields["examples"]
        totals = [examples, reply.fields["loss"] * examples]
        if blinding:
            grains = {n: np.spacing(abs(a) + abs(weights.get(n, a))) for n, a in tensors.items() if is_real(a)}
            tensors = {name: blinding.blur(array, grains.get(name, 0)) for name, array in tensors.items()}
        tensors = {name: np.asarray(array * examples) for name, array in tensors.items()}
    term = {f"{types[name]}/{name}": array for name, array in tensors.items()} | {_TOTALS: np.array(totals, float)}
    return {name: np.asarray(array * blinding.factor) for name, array in term.items()} if blinding else term


def from_sum(kind: str, summed: Tensors, blinded: bool) -> Payload:
    totals = summed.pop(_TOTALS)
    fields: dict[str, Any] = {}
    if kind == "validation":
        loss, *counts = totals * (_UTTERANCES / totals[-1] if blinded else 1)
        windows, correct, utterances = map(round, counts)
        fields = {"validation": [float(loss), windows, min(max(correct, 0), utterances), utterances]}
    elif kind == "change":
        examples, loss = totals
        summed = {name: array / examples for name, array in summed.items()}
        fields = {"examples": 1, "loss": float(loss / examples)}
    tensors = {}
    for label, array in summed.items():
        dtype, name = label.split("/", 1)
        if dtype not in _TYPES:
            raise ValueError(dtype)
        tensors[name] = np.asarray(array if dtype.startswith("float") else np.rint(array), dtype)
    return Payload(fields, tensors)
