import asyncio
import dataclasses
import gc
import signal
import socket
import ssl
import subprocess
import sys
import threading
import weakref
from http.client import HTTPSConnection
from pathlib import Path

import httpx
import numpy as np
import pytest
from flwr.app import Error, Message

from fl_aver.errors import UserError
from fl_aver.federation.flower.records import fields_of, pack, tensors_of
from fl_aver.federation.flower.transport import from_bytes, is_absent, to_bytes
from fl_aver.federation.transport import protocol, server
from fl_aver.federation.transport.client import Connection
from fl_aver.federation.transport.credentials import new_key
from fl_aver.federation.transport.grid import RemoteGrid
from fl_aver.federation.transport.registry import Registry
from tests.processes import wait_until

WAIT = 60


def message(node_id, text="hello", tensors=None):
    return Message(pack({"text": text}, tensors), node_id, "query")


def echo(request):
    return Message(request.content, reply_to=request)


def ask(link, name, **options):
    return link.grid.send_and_receive([message(link.node_id(name), **options)], timeout=WAIT)


def status_of(link, path, headers):
    trust = ssl.create_default_context(cafile=link.registry.certificate_file)
    connection = HTTPSConnection("127.0.0.1", link.port, context=trust, timeout=WAIT)
    connection.request("POST", path, headers=headers)
    with connection.sock:
        return connection.getresponse().status


def test_a_model_travels_there_and_back_in_small_writes(link, monkeypatch):
    written, send = [], ssl.SSLSocket.send
    monkeypatch.setattr(ssl.SSLSocket, "send", lambda *call: written.append(len(call[1])) or send(*call))
    link.join(link.registry.invite("a"), echo)
    arrays = {str(index): np.full(10_000, index, np.float32) for index in range(100)}
    np.testing.assert_equal(tensors_of(*ask(link, "a", tensors=arrays)), arrays)
    assert max(written) == 2**16


def test_even_a_member_reaches_no_route_of_flowers(link):
    connection = link.connect(link.registry.invite("a"))
    for path in ("v1/control/start-run", "v1/fleet/get-fab", "docs", "openapi.json", "poll/"):
        with pytest.raises(httpx.HTTPStatusError, match="404"):
            connection.post(path)


def test_the_port_speaks_nothing_but_tls_1_3(link):
    with pytest.raises(httpx.TransportError):
        httpx.post(f"http://127.0.0.1:{link.port}/poll", trust_env=False)
    older = ssl.create_default_context(cafile=link.registry.certificate_file)
    older.maximum_version = ssl.TLSVersion.TLSv1_2
    with socket.create_connection(("127.0.0.1", link.port)) as plain, pytest.raises(OSError):
        older.wrap_socket(plain, server_hostname="127.0.0.1")


@pytest.mark.parametrize("name", ["", "a", "../certificate"])
def test_a_stranger_is_refused_before_its_request_is_read(link, name):
    link.registry.invite("a")
    assert status_of(link, "/reply", {"content-length": "1000000", protocol.SITE_HEADER: name}) == 403


def test_a_members_name_needs_that_members_key(link):
    a, b = link.registry.invite("a"), link.registry.invite("b")
    for key in (new_key(), b.key):
        with pytest.raises(UserError, match="does not know 'a'"):
            link.join(dataclasses.replace(a, key=key), echo).result(WAIT)
    assert not link.server.is_connected("a")


def test_revoking_a_site_at_work_drops_it_and_its_reply(link):
    def revoked_meanwhile(request):
        link.registry.revoke("a")
        return echo(request)

    ended = link.join(link.registry.invite("a"), revoked_meanwhile)
    (reply,) = ask(link, "a")
    assert is_absent(reply)
    assert reply.error.reason == "it was revoked"
    with pytest.raises(UserError, match="revoked"):
        ended.result(WAIT)
    link.join(link.registry.invite("a"), echo, installation="there")
    assert ask(link, "a")[0].has_content()


def test_a_site_trusts_only_the_certificate_of_its_invitation(link, tmp_path):
    elsewhere = Registry.create(tmp_path / "other", link.registry.address).invite("a")
    with pytest.raises(UserError, match="not the coordinator who wrote this invitation"):
        link.join(elsewhere, echo).result(WAIT)


def test_another_version_is_a_clear_error(link, monkeypatch):
    connection = link.connect(link.registry.invite("a"))
    monkeypatch.setattr(protocol, "VERSION", "9.9")
    with pytest.raises(UserError, match=r"runs fl-aver 9\.9, .* Install the same"):
        connection.serve(echo)
    # As a site of 0.1.0 asks, which then tells its user the same.
    assert status_of(link, "/v1/fleet/activate-node", {"fl-aver-version": "0.1.0, protocol 2"}) == 426


def test_a_wrong_clock_is_a_clear_error(link, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_CLOCK_SKEW_SECONDS", -1)
    with pytest.raises(UserError, match="clock"):
        link.join(link.registry.invite("a"), echo).result(WAIT)


def test_an_oversized_reply_is_refused(link, monkeypatch):
    monkeypatch.setattr(protocol, "MAX_MESSAGE_BYTES", 1000)
    ended = link.join(link.registry.invite("a"), echo)
    link.grid.push_messages([message(link.node_id("a"), "x" * 2000)])
    with pytest.raises(UserError, match="over the limit"):
        ended.result(WAIT)


def test_one_invitation_serves_one_site_at_a_time(link):
    invitation = link.registry.invite("a")
    link.join(invitation, echo)
    link.node_id("a")
    with pytest.raises(UserError, match="connected from another machine"):
        link.join(invitation, echo, installation="there").result(WAIT)
    assert ask(link, "a")[0].has_content()


def test_a_site_can_neither_read_nor_answer_for_another(link):
    a, b = (link.connect(link.registry.invite(name)) for name in "ab")
    a.post("heartbeat"), b.post("heartbeat")
    ids = link.grid.push_messages([message(link.node_id("b"))])
    assert a.post("poll") == b""
    for_b = to_bytes(echo(from_bytes(b.post("poll"))))
    a.post(f"reply?to={ids[0]}", for_b)
    assert link.grid.pull_messages(ids) == []

    ids = link.grid.push_messages([message(link.node_id("a"))])
    a.post("poll"), a.post(f"reply?to={ids[0]}", for_b)
    assert link.grid.pull_messages(ids)[0].metadata.src_node_id == link.node_id("a")


def test_foreign_bytes_and_an_errors_text_are_made_harmless(link):
    connection = link.connect(link.registry.invite("a"))
    connection.post("heartbeat")
    error = Message(Error(5, "\x1b[2Jhello" + "!" * 1000), reply_to=message(2))
    for body, reason in [(b"\xff junk", "its reply is malformed"), (to_bytes(error), " [2Jhello" + "!" * 491)]:
        ids = link.grid.push_messages([message(link.node_id("a"))])
        connection.post("poll"), connection.post(f"reply?to={ids[0]}", body)
        (reply,) = link.grid.pull_messages(ids)
        assert (reply.error.reason, is_absent(reply)) == (reason, False)


def test_a_restarted_site_gets_the_message_that_it_lost(link):
    killed = link.connect(invitation := link.registry.invite("a"))
    killed.post("heartbeat")
    ids = link.grid.push_messages([message(link.node_id("a"), "first")])
    assert killed.post("poll")
    link.join(invitation, echo)
    assert ask(link, "a")[0].has_content()
    assert fields_of(*link.grid.pull_messages(ids)) == {"text": "first"}


def test_a_reply_outlasts_a_broken_link(link, monkeypatch):
    answered, failures, post = [], [httpx.ReadError("cut"), httpx.ConnectError("cut")], Connection.post

    def flaky(connection, action, *body):
        if body and failures:
            raise failures.pop()
        return post(connection, action, *body)

    monkeypatch.setattr(Connection, "post", flaky)
    link.join(link.registry.invite("a"), lambda request: answered.append(request) or echo(request))
    assert ask(link, "a")[0].has_content()
    assert (len(answered), failures) == (1, [])


def test_a_site_finds_a_restarted_coordinator(link):
    link.join(link.registry.invite("a"), echo)
    link.node_id("a")
    link.restart()
    assert ask(link, "a")[0].has_content()


def test_a_late_reply_is_never_taken_for_a_later_one_and_nothing_piles_up(link):
    go_on = threading.Event()
    link.join(link.registry.invite("a"), lambda request: go_on.wait(WAIT) and echo(request))
    assert link.grid.send_and_receive([message(link.node_id("a"))], timeout=0.2) == []
    go_on.set()
    (reply,) = ask(link, "a", text="second")
    assert fields_of(reply) == {"text": "second"}
    kept = weakref.ref(reply)
    del reply
    wait_until(lambda: gc.collect() >= 0 and kept() is None, WAIT)


HUNDRED_SITES = """
import sys, threading
from pathlib import Path
from fl_aver.federation.transport.client import Connection
from fl_aver.federation.transport.credentials import Invitation
from flwr.app import Message

for file in Path(sys.argv[1]).glob("*.json"):
    connection = Connection(Invitation.read(file), "here", lambda _: None)
    threading.Thread(target=connection.serve, args=[lambda asked: Message(asked.content, reply_to=asked)]).start()
"""


def test_a_hundred_sites_that_get_no_cpu_lose_no_reply_and_dead_ones_are_not_waited_for(link, tmp_path, monkeypatch):
    names = [link.registry.invite(f"site-{n}", tmp_path / f"{n}.json").site for n in range(100)]
    grid = RemoteGrid(link.server, names)
    monkeypatch.setattr(protocol, "POLL_SECONDS", 10)

    def round_():
        return grid.send_and_receive([message(node) for node in grid.get_node_ids()], timeout=WAIT)

    with subprocess.Popen([sys.executable, "-c", HUNDRED_SITES, tmp_path], cwd=Path(__file__).parents[3]) as sites:
        try:
            wait_until(lambda: all(map(link.server.is_connected, names)))
            sites.send_signal(signal.SIGSTOP)
            monkeypatch.setattr(server, "GONE_TICKS", 0)
            threading.Timer(2.5, sites.send_signal, [signal.SIGCONT]).start()
            assert [reply.has_content() for reply in round_()] == [True] * 100
        finally:
            sites.kill()
    assert [is_absent(reply) for reply in round_()] == [True] * 100


def test_a_site_that_wakes_from_a_stall_has_time_to_connect_anew(link, monkeypatch):
    def connected_after(ticks):
        async def tick():
            for _ in range(ticks):
                link.server._tick()

        asyncio.run_coroutine_threadsafe(tick(), link.server._loop).result(WAIT)
        return link.server.is_connected("a")

    monkeypatch.setattr(server, "_TICK_SECONDS", 3600)
    connection = link.connect(link.registry.invite("a"))
    connection.post("heartbeat")
    assert connected_after(100)
    connection._beats.close()
    wait_until(lambda: not link.server._http.server_state.connections)
    assert connected_after(15)
    assert not connected_after(10)

    link.connect(connection._invitation).post("heartbeat")
    assert connected_after(170)
    assert not connected_after(20)


def test_a_port_in_use_is_a_clear_error(link):
    with pytest.raises(UserError, match=f"Cannot listen on 127.0.0.1:{link.port}"):
        server.listen("127.0.0.1", link.port)


def test_a_stuck_request_cannot_keep_the_coordinator_from_stopping(link, monkeypatch):
    stuck, go_on = threading.Event(), threading.Event()
    monkeypatch.setattr(server, "_SHUTDOWN_SECONDS", 0.5)
    link.join(link.registry.invite("a"), echo)
    monkeypatch.setattr(server, "is_signed", lambda *_: stuck.set() or go_on.wait())
    assert stuck.wait(WAIT)
    closing = threading.Thread(target=link.close, daemon=True)
    closing.start()
    closing.join(WAIT)
    assert not closing.is_alive()
    go_on.set()
