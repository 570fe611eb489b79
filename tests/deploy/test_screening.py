import io

import numpy as np
import pytest
from flwr.app import Array, ConfigRecord, Message, RecordDict

from fl_aver.deploy.study_grid import screened
from fl_aver.federation.flower.records import assume_identity, pack


def reasons(contents, action):
    assume_identity()
    request = Message(RecordDict(), 2, action)
    replies = screened({2: request}, [Message(content, reply_to=request) for content in contents])
    return [each.error.reason if each.has_error() else None for each in replies]


def petabytes():
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f4", "fortran_order": False, "shape": (10**15,)})
    return header.getvalue()


@pytest.mark.parametrize("data", [petabytes(), b"PK\x03\x04junk", b"\x93NUMPY\x01\x00\x04\x00{(((", b""])
def test_bytes_that_are_no_array_are_an_error(data):
    content = pack({})
    content["tensors"]["w"] = Array("float32", (1,), "numpy.ndarray", data)
    assert reasons([pack({}), content], "train") == [None, "its reply is malformed"]


@pytest.mark.parametrize("text", ["[1]", "{", "[" * 100_000], ids=["list", "cut", "deep"])
def test_fields_that_are_no_object_are_an_error(text):
    content = pack({})
    content["fields"] = ConfigRecord({"json": text})
    assert reasons([content], "train") == ["its reply is malformed"]


def test_the_majority_sets_the_shape_of_statistics_even_if_the_odd_one_comes_first():
    contents = [pack({}, {"sums": np.zeros(size)}) for size in (1, 5, 5)]
    assert reasons(contents, "query.statistics") == [
        "its statistics have other shapes than the other sites'",
        None,
        None,
    ]
