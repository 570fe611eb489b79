"""What our transport assumes of Flower."""

import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.serverapp.strategy import FedAvg

from fl_aver.federation.flower.records import assume_identity, pack, unpack
from fl_aver.federation.flower.transport import SingleRunGrid, error_reply, from_bytes, is_absent, set_id, to_bytes
from fl_aver.federation.transport.grid import RemoteGrid


def request():
    assume_identity()
    return Message(pack({"round": 1}, {"weights": np.arange(3, dtype=np.float16)}), 7, "train.finish")


def test_a_message_survives_as_bytes_and_its_reply_names_it():
    set_id(sent := request(), "abc")
    received = from_bytes(to_bytes(sent))
    np.testing.assert_equal(unpack(received), unpack(sent))
    reply = Message(pack({}), reply_to=received).metadata
    assert (reply.reply_to_message_id, reply.src_node_id, reply.message_type) == ("abc", 7, "train.finish")


def test_an_error_survives_as_bytes_and_tells_absence_from_failure():
    failed, absent = (from_bytes(to_bytes(error_reply(request(), "why", absent))) for absent in (False, True))
    assert (failed.error.reason, failed.has_content()) == ("why", False)
    assert (is_absent(failed), is_absent(absent), is_absent(request())) == (False, True, False)


def test_our_grid_has_all_that_a_grid_must():
    grid = RemoteGrid(None, ["a"])
    assert [node.node_id for node in grid.get_nodes()] == [2]
    assert grid.create_message(pack({}), "train", 2, "").metadata.run_id == grid.run.run_id


class Counting(SingleRunGrid):
    """Two nodes, which add their number to the model."""

    def get_node_ids(self):
        return [2, 4]

    def send_and_receive(self, messages, *, timeout=None):
        for message in messages:
            (model,) = message.content["arrays"].to_numpy_ndarrays()
            arrays, metrics = ArrayRecord([model + message.metadata.dst_node_id]), MetricRecord({"num-examples": 1})
            yield Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)


def test_flowers_own_loop_runs_on_our_grids():
    assume_identity()
    result = FedAvg(fraction_evaluate=0).start(Counting(), ArrayRecord([np.zeros(1)]), num_rounds=2)
    assert result.arrays.to_numpy_ndarrays() == [6]


def test_each_reply_is_pulled_once_by_its_id_or_with_all_others():
    def pulled(*arguments, **named):
        return [reply.metadata.reply_to_message_id for reply in grid.pull_messages(*arguments, **named)]

    assume_identity()
    grid, content = Counting(), RecordDict({"arrays": ArrayRecord([np.zeros(1)])})
    first, second, *rest = grid.push_messages(Message(content, 2, "train") for _ in range(4))
    assert pulled([]) == []
    assert pulled([second]) == [second]
    assert pulled(message_ids=[first, second]) == [first]
    assert pulled() == rest
