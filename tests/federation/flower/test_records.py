import subprocess
import sys

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID

from fl_aver.federation.flower.records import FIRST_NODE, assume_identity, from_record, pack, to_record, unpack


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


def test_records_that_skip_flowers_checks_equal_those_that_pass_them():
    ours = pack({"round": 1}, {"w": np.ones(2)})
    theirs = RecordDict(
        {"fields": ConfigRecord({"json": '{"round": 1}'}), "tensors": ArrayRecord({"w": Array(np.ones(2))})}
    )
    assert ours.object_id == theirs.object_id
    assert not pack({})["tensors"]
    assume_identity()
    assert unpack(Message(theirs, FIRST_NODE, "train")).fields == {"round": 1}


def test_a_message_needs_the_identity_that_we_assume():
    program = (
        "from flwr.app import *; from fl_aver.federation.flower.records import *; {}; Message(pack(dict()), 2, 'train')"
    )
    codes = [
        subprocess.run([sys.executable, "-c", program.format(first)], capture_output=True).returncode
        for first in ("pass", "assume_identity()")
    ]
    assert codes == [1, 0]


def test_only_the_server_has_a_node_below_the_first():
    assert SUPERLINK_NODE_ID == FIRST_NODE - 1
