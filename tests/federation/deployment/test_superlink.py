import dataclasses
import datetime
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPSConnection

import httpx
import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, Metadata, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.proto.fleet_pb2 import DeactivateNodeRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.node_pb2 import Node
from flwr.supercore.date import now
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from flwr.superlink.routers.fleet import node_auth
from flwr.supernode import node_auth_http_interceptor

from fl_aver.errors import UserError
from fl_aver.federation.deployment import fleet_app, grid, superlink, supernode
from fl_aver.federation.deployment.credentials import load_key, new_key
from fl_aver.federation.deployment.federation import Federation
from fl_aver.federation.deployment.superlink import listen
from fl_aver.federation.deployment.supernode import Fleet

WAIT = 30


def message(node_id, content=None, run_id=0):
    metadata = Metadata(run_id, "", SUPERLINK_NODE_ID, node_id, "", "", now().timestamp(), 60, "query")
    return Message(metadata=metadata, content=content or RecordDict({"say": ConfigRecord({"text": "hello"})}))


def echo(request):
    return Message(request.content, reply_to=request)


def ask(link, name, **options):
    return link.grid.send_and_receive([message(link.node_id(name), **options)], timeout=WAIT)


def test_a_model_travels_there_and_back_in_one_request_each_way(link, monkeypatch):
    paths, send = [], httpx.Client.send
    monkeypatch.setattr(httpx.Client, "send", lambda *call: paths.append(call[1].url.path) or send(*call))
    link.join(link.federation.invite("a"), echo)
    arrays = {str(index): np.full(10_000, index, np.float32) for index in range(100)}
    (reply,) = ask(link, "a", content=RecordDict({"w": ArrayRecord({k: Array(v) for k, v in arrays.items()})}))
    for name, array in arrays.items():
        np.testing.assert_array_equal(reply.content["w"][name].numpy(), array)
    assert paths.count("/v1/fleet/push-messages") == 1
    assert set(paths) <= fleet_app.ROUTES


def test_even_a_member_reaches_no_route_but_the_five(link):
    others = {path for _, path in PROTOBUF_REQUEST_TYPES} - fleet_app.ROUTES
    assert {
        "/v1/control/start-run",
        "/v1/control/register-node",
        "/v1/fleet/register-node",
        "/v1/fleet/get-fab",
    } < others
    with Fleet(link.federation.invite("a"), "here") as fleet:
        node = fleet.activate()
        for path in [*others, "/docs", "/openapi.json", "/health", "/v1/fleet/pull-messages/"]:
            with pytest.raises(httpx.HTTPStatusError, match="404"):
                fleet._unary_unary(path=path, rpc_method="", request=node, response_type=Node)


def test_the_port_speaks_nothing_but_tls_1_3(link):
    with pytest.raises(httpx.TransportError):
        httpx.post(f"http://127.0.0.1:{link.port}/v1/fleet/activate-node", trust_env=False)
    older = ssl.create_default_context(cafile=link.federation.certificate_file)
    older.maximum_version = ssl.TLSVersion.TLSv1_2
    with socket.create_connection(("127.0.0.1", link.port)) as plain, pytest.raises(OSError):
        older.wrap_socket(plain, server_hostname="127.0.0.1")


def test_a_stranger_is_refused_before_its_request_is_read(link):
    trust = ssl.create_default_context(cafile=link.federation.certificate_file)
    connection = HTTPSConnection("127.0.0.1", link.port, context=trust, timeout=WAIT)
    connection.request("POST", "/v1/fleet/push-messages", headers={"content-length": "1000000"})
    assert connection.getresponse().status == 403
    connection.close()


def test_an_unknown_site_is_refused(link):
    unknown = dataclasses.replace(link.federation.invite("a"), key=new_key())
    with pytest.raises(UserError, match="does not know 'a'"):
        link.join(unknown, echo).result(WAIT)
    assert link.grid.get_node_ids() == []


def test_a_members_public_key_is_not_enough(link):
    with Fleet(link.federation.invite("a"), "here") as fleet:
        fleet._interceptors[0]._private_key = load_key(new_key())
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            fleet.activate()


def test_a_member_cannot_activate_deactivate_or_keep_alive_another(link):
    with Fleet(link.federation.invite("a"), "here") as a, Fleet(link.federation.invite("b"), "here") as b:
        node_b, a._public_key = b.activate(), b._public_key
        for act in (
            a.activate,
            lambda: a.DeactivateNode(DeactivateNodeRequest(node_id=node_b.node_id)),
            lambda: a.SendNodeHeartbeat(SendNodeHeartbeatRequest(node=node_b, heartbeat_interval=10)),
        ):
            with pytest.raises(httpx.HTTPStatusError, match="401"):
                act()
        assert link.grid.get_node_ids() == [node_b.node_id]


def test_an_upload_may_outlast_its_signature_and_any_one_write(link, monkeypatch):
    began, later, written, send = threading.Event(), [], [], ssl.SSLSocket.send

    def slowly(connection, data):
        written.append(len(data))
        if sum(written) > 500_000:
            began.wait(WAIT)
            later.append(datetime.timedelta(hours=1))
        return send(connection, data)

    def coordinators_time():
        time = now() + max(later, default=datetime.timedelta())
        began.set()
        return time

    with Fleet(link.federation.invite("a"), "here") as fleet:
        node = fleet.activate()
        ids = link.grid.push_messages([message(node.node_id, RecordDict({"say": ConfigRecord({"text": "x" * 10**6})}))])
        reply = echo(*fleet.pull(node))
        monkeypatch.setattr(node_auth, "now", coordinators_time)
        monkeypatch.setattr(ssl.SSLSocket, "send", slowly)
        fleet.push(node, reply)
    assert link.grid.pull_messages(ids)[0].has_content()
    assert later
    assert max(written) <= 2**16


def test_revoking_a_site_at_work_drops_it_and_its_reply(link):
    def revoked_meanwhile(request):
        link.federation.revoke("a")
        return echo(request)

    ended = link.join(link.federation.invite("a"), revoked_meanwhile)
    (reply,) = ask(link, "a")
    assert reply.error.code == ErrorCode.NODE_UNAVAILABLE
    with pytest.raises(UserError, match="revoked"):
        ended.result(WAIT)
    link.join(link.federation.invite("a"), echo)
    assert ask(link, "a")[0].has_content()


def test_a_site_trusts_only_the_certificate_of_its_invitation(link, tmp_path):
    elsewhere = Federation.create(tmp_path / "other", link.federation.address).invite("a")
    with pytest.raises(UserError, match="not the coordinator who wrote this invitation"):
        link.join(elsewhere, echo).result(WAIT)


def test_another_version_is_a_clear_error(link, monkeypatch):
    monkeypatch.setattr(supernode, "VERSION", "0.0.1")
    with pytest.raises(UserError, match=rf"runs fl-aver '{fleet_app.VERSION}' and this site '0\.0\.1'"):
        link.join(link.federation.invite("a"), echo).result(WAIT)


def test_a_wrong_clock_is_a_clear_error(link, monkeypatch):
    monkeypatch.setattr(node_auth_http_interceptor, "now", lambda: now().replace(year=2020, day=1))
    with pytest.raises(UserError, match="clock"):
        link.join(link.federation.invite("a"), echo).result(WAIT)


def test_an_oversized_reply_is_refused(link, monkeypatch):
    monkeypatch.setattr(fleet_app, "MAX_MESSAGE_BYTES", 1000)
    ended = link.join(link.federation.invite("a"), echo)
    link.grid.push_messages([message(link.node_id("a"), RecordDict({"say": ConfigRecord({"text": "x" * 2000})}))])
    with pytest.raises(UserError, match="over the limit"):
        ended.result(WAIT)


def test_one_invitation_serves_one_site_at_a_time(link):
    invitation = link.federation.invite("a")
    link.join(invitation, echo)
    link.node_id("a")
    with pytest.raises(UserError, match="connected from another machine"):
        link.join(invitation, echo, installation="there").result(WAIT)
    assert ask(link, "a")[0].has_content()


def test_a_site_can_neither_instruct_nor_answer_for_another(link):
    with Fleet(link.federation.invite("a"), "here") as a, Fleet(link.federation.invite("b"), "here") as b:
        node_a, node_b = a.activate(), b.activate()
        order = message(node_b.node_id, run_id=link.grid.run.run_id)
        with pytest.raises(httpx.HTTPStatusError, match="400"):
            a.push(node_a, order)
        order.metadata.__dict__["_src_node_id"] = node_a.node_id
        a.push(node_a, order)
        assert b.pull(node_b) == []

        ids = link.grid.push_messages([message(node_b.node_id)])
        with pytest.raises(httpx.HTTPStatusError, match="401"):
            a.pull(node_b)
        reply = echo(*b.pull(node_b))
        with pytest.raises(httpx.HTTPStatusError, match="400"):
            a.push(node_a, reply)
        reply.metadata.__dict__["_src_node_id"] = node_a.node_id
        a.push(node_a, reply)
        assert link.grid.pull_messages(ids) == []


def test_a_restarted_site_gets_the_message_that_it_lost(link):
    invitation = link.federation.invite("a")
    with Fleet(invitation, "here") as killed:
        node = killed.activate()
        ids = link.grid.push_messages([message(node.node_id)])
        assert len(killed.pull(node)) == 1
    link.join(invitation, echo)
    assert ask(link, "a")[0].has_content()
    assert link.grid.pull_messages(ids)[0].content["say"]["text"] == "hello"


def test_a_reply_outlasts_a_broken_link(link, monkeypatch):
    answered, failures, push = [], [httpx.ReadError("cut"), httpx.ConnectError("cut")], Fleet.push

    def flaky(*call):
        if failures:
            raise failures.pop()
        push(*call)

    monkeypatch.setattr(supernode, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(Fleet, "push", flaky)
    link.join(link.federation.invite("a"), lambda request: answered.append(request) or echo(request))
    assert ask(link, "a")[0].has_content()
    assert len(answered) == 1


def test_a_site_finds_a_restarted_coordinator(link):
    link.join(link.federation.invite("a"), echo)
    link.node_id("a")
    link.restart()
    assert ask(link, "a")[0].has_content()


def test_a_late_reply_is_never_taken_for_a_later_one_and_nothing_piles_up(link):
    go_on = threading.Event()
    link.join(link.federation.invite("a"), lambda request: go_on.wait(WAIT) and echo(request))
    assert link.grid.send_and_receive([message(link.node_id("a"))], timeout=0.2) == []
    go_on.set()
    (reply,) = ask(link, "a", content=RecordDict({"say": ConfigRecord({"text": "second"})}))
    assert reply.content["say"]["text"] == "second"
    mailboxes = link.grid._mailboxes
    assert (mailboxes.num_message_ins(), mailboxes.num_message_res(), len(mailboxes.object_store)) == (0, 0, 0)


def test_a_round_reads_each_sites_key_a_fixed_number_of_times(link, monkeypatch):
    read, key_of = [], Federation.key_of
    monkeypatch.setattr(grid, "_LOOK_SECONDS", WAIT)
    with ExitStack() as stack, ThreadPoolExecutor(1) as study:
        fleets = [stack.enter_context(Fleet(link.federation.invite(f"site-{n}"), "here")) for n in range(10)]
        nodes = [fleet.activate() for fleet in fleets]
        monkeypatch.setattr(Federation, "key_of", lambda *call: read.append(call[1]) or key_of(*call))
        replies = study.submit(link.grid.send_and_receive, [message(node.node_id) for node in nodes], timeout=WAIT)
        for fleet, node in zip(fleets, nodes, strict=True):
            fleet.push(node, echo(*fleet.pull(node)))
        assert [reply.has_content() for reply in replies.result()] == [True] * 10
    # The site's pull and push, and a look at the start and the end of the round.
    assert read.count("site-0") <= 4


def test_a_port_in_use_is_a_clear_error(link):
    with pytest.raises(UserError, match=f"Cannot listen on 127.0.0.1:{link.port}"):
        listen("127.0.0.1", link.port)


def test_a_stuck_request_cannot_keep_the_coordinator_from_stopping(link, monkeypatch):
    stuck, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(superlink, "_SHUTDOWN_SECONDS", 0.5)
    monkeypatch.setattr(link.grid._mailboxes, "get_message_ins", lambda **_: stuck.set() or (go_on.wait() and []))
    link.join(link.federation.invite("a"), echo)
    assert stuck.wait(WAIT)
    closing = threading.Thread(target=link.close, daemon=True)
    closing.start()
    closing.join(WAIT)
    assert not closing.is_alive()
    go_on.set()
