"""The attributes in which Flower's strategies keep what we set or checkpoint."""

import numpy as np
import pytest
from flwr.serverapp import strategy as stock

from fl_aver.federation.flower.stock import adaptive_step, momentum_step


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        (stock.FedAvg, {"min_available_nodes", "min_train_nodes"}),
        (stock.FedAvgM, {"current_arrays", "momentum_vector"}),
        (stock.FedAdam, {"current_arrays", "m_t", "v_t"}),
        (stock.FedYogi, {"current_arrays", "m_t", "v_t"}),
    ],
)
def test_a_strategy_has_the_attributes_that_we_set(kind, attributes):
    assert attributes <= vars(kind()).keys()


@pytest.mark.parametrize(
    "step",
    [
        lambda change, memory: momentum_step(change, memory, server_momentum=0.5),
        lambda change, memory: adaptive_step("FedAdam", 2, change, memory),
    ],
)
def test_a_new_optimiser_goes_on_from_the_memory_of_the_last(step):
    change = {"w": np.float32([1, -2])}
    first, memory = step(change, {})
    assert (np.abs(step(change, memory)[0]["w"]) > np.abs(first["w"])).all()
