"""All that a client sends under differential privacy. The client itself decides what each release costs."""

import numpy as np

from fl_aver.errors import UserError
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection import moments
from fl_aver.federation.protection.differential import DifferentialPrivacy
from fl_aver.federation.protection.gradients import clipped_gradients, is_linear
from fl_aver.federation.protection.noise import secure_normal
from fl_aver.federation.protection.units import Units
from fl_aver.federation.request import Request
from fl_aver.hashing import digest
from fl_aver.models.dense import DenseNetwork
from fl_aver.models.linear_head import LinearHead
from fl_aver.models.network import Network
from fl_aver.tensors import Tensors, under_prefix
from fl_aver.training.examples import Examples
from fl_aver.training.plan import Training

GRADIENT, ASKED = "gradient", "asked"


def budget_shares(training: Training, network: Network) -> dict[str, float]:
    """The part of a training's budget that one release of each kind takes. There is a gradient in each round."""
    known = isinstance(network, LinearHead | DenseNetwork) and network.stages == (moments.STAGE,)
    if network.stages and not known:
        raise UserError(
            f"The {training.name} network needs statistics ({', '.join(network.stages)}) for which privacy=dp knows no "
            f"bound. Choose another {training.name} branch, or privacy=secagg."
        )
    shares = moments.SHARES if known else {}
    return shares | {GRADIENT: (1 - sum(shares.values())) / training.rounds}


def standardised_features(network: Network) -> int:
    """How many features a linear head on a normaliser reads. Their length is then about the root of that."""
    return network.head.in_features if isinstance(network, LinearHead) and is_linear(network) else 0


def bounded_sum(request: Request, privacy: DifferentialPrivacy) -> Tensors:
    """The release before its noise. Adding or removing one unit moves it by a length of 1 at most."""
    client, training = request.client, request.job.training
    with request.hiding_failure():
        return _sum_over(client.examples(training, "train"), request, privacy)
    return _sum_over(client.examples_of(training, ()), request, privacy)


def _sum_over(examples: Examples, request: Request, privacy: DifferentialPrivacy) -> Tensors:
    learner, asked = request.client.learner(request.job.training), under_prefix(ASKED, request.weights)
    units = Units.of(examples, privacy.unit, learner.device)
    network, weights = learner.network, {k: v for k, v in request.weights.items() if k in learner.initial}
    with learner.passing(weights):
        if request.fields["kind"] == GRADIENT:
            return clipped_gradients(network, units, privacy.clip * (standardised_features(network) or 1) ** 0.5)
        features = len(learner.initial["standardiser.mean"])
        if request.fields["kind"] == "mean":
            radius = max(float(np.nan_to_num(asked["radius"])), 1e-30)
            return moments.clipped_sum(network, units, radius, features)
        # A malformed question fails here, whether or not there is data.
        centre = asked["centre"].astype(np.float64).reshape(features)
        return moments.histogram(network, units, centre, learner.classes)


def release(request: Request, privacy: DifferentialPrivacy, sharers: int) -> Tensors:
    """The noise is whole in any sum of `sharers` clients' releases."""
    job, kind = request.job, request.fields["kind"]
    shares = budget_shares(job.training, request.client.learner(job.training).network)
    if kind not in shares:
        raise Withheld("It knows no such release.")
    budget = privacy.cost * job.budget_share
    cost = budget * shares[kind]

    def noisy() -> Tensors:
        deviation, scale = (cost * sharers) ** -0.5, request.client.update_scale if kind == GRADIENT else 1
        # Rounding to 32 bits drops the low bits, in which a floating-point sum could betray its terms.
        return {
            name: (scale * (array + deviation * secure_normal(array.shape))).astype(np.float32)
            for name, array in bounded_sum(request, privacy).items()
        }

    kept = request.ledger.release(kind, digest(request.question, sharers), cost, budget, noisy)
    return dict(sorted(kept.items()))
