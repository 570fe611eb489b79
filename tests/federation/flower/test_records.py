import numpy as np
import pytest
from flwr.app import Array

from fl_aver.federation.flower.records import from_record, to_record


def test_tensors_in_one_process_are_shared_and_cannot_be_changed():
    values = np.arange(6.0)
    received = from_record(to_record({"w": values}))["w"]
    assert np.shares_memory(received, values)
    with pytest.raises(ValueError, match="read-only"):
        received[0] = 1


@pytest.mark.parametrize("values", [np.arange(6, dtype=np.float32).reshape(2, 3).T, np.array(8), np.empty((0, 2))])
def test_what_leaves_the_process_is_flowers_own_array(values):
    ours = to_record({"w": values})["w"]
    assert ours.deflate() == Array(values).deflate()
    np.testing.assert_array_equal(Array.inflate(ours.deflate(), ours.children).numpy(), values, strict=True)
