import pickle

import numpy as np
import pytest
import torch

from fl_aver.federation.flower.records import to_record
from fl_aver.federation.updates import Refused, Update, change_between, checked, compress, weighted_mean
from fl_aver.gpu_array import GpuArray
from tests.gpu import DEVICES

pytestmark = pytest.mark.parametrize("device", DEVICES)


def weights(seed):
    random = np.random.default_rng(seed)
    return {"matrix": random.normal(size=(30, 7)).astype(np.float32), "number": np.array(random.normal(), np.float32)}


def held(tensors, device):
    return {name: GpuArray(torch.tensor(array, device=device)) for name, array in tensors.items()}


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_array_equal(np.asarray(found[name]), array, strict=True)


def test_a_rounds_arithmetic_stays_where_it_is_and_gives_numpys_bits(device):
    def mean(place):
        changes = [checked(change_between(weights(0), place(weights(n)), scale=1 / n), weights(0)) for n in (1, 2, 3)]
        return weighted_mean(map(Update, changes, (5, 70, 11), strict=True)).change

    found = mean(lambda tensors: held(tensors, device))
    assert all(isinstance(array, GpuArray) for array in found.values())
    assert_same(found, mean(dict))


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_is_refused(device, value):
    (bad := weights(0))["matrix"][29, 6] = value
    with pytest.raises(Refused, match="'matrix' is not finite"):
        checked(held(bad, device), weights(0))


def test_other_arithmetic_and_other_types_are_left_to_numpy(device):
    own, plain = held(weights(0), device), weights(0)
    assert_same(compress(own, "int8", {"matrix"}), compress(plain, "int8", {"matrix"}))
    for tensors in (own, plain):
        tensors["wide"] = tensors["matrix"] * np.float64(0.1)
        tensors["matrix"] /= 3
        np.add(tensors["matrix"], tensors["number"], out=tensors["matrix"])
    assert_same(own, plain)


def test_it_leaves_the_process_as_a_plain_array(device):
    own = held(weights(0), device)
    assert {type(array) for array in pickle.loads(pickle.dumps(own)).values()} == {np.ndarray}
    assert to_record(own)["matrix"].data == to_record(weights(0))["matrix"].data
