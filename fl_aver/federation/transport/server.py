"""The coordinator's end: an HTTPS server in a thread, with an inbox for each site."""

import asyncio
import logging
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import NamedTuple

import uvicorn
from fastapi import FastAPI, Request, Response, status
from flwr.app import Message

from fl_aver.errors import UserError
from fl_aver.federation.flower.transport import error_reply, from_bytes, to_bytes
from fl_aver.federation.transport import protocol
from fl_aver.federation.transport.credentials import is_signed, join_address
from fl_aver.federation.transport.registry import Registry
from fl_aver.progress import console

# A silent site is gone this many ticks after its connection has closed. While that is open, it is only short of CPU.
GONE_TICKS, STALLED_TICKS = 20, 180
_TICK_SECONDS = 1.0
_SHUTDOWN_SECONDS = 10.0
# uvicorn counts a connection as idle once a model is in its buffer, and would cut a download that takes longer.
_IDLE_SECONDS = 3600
# With these the kernel closes a connection whose link is cut, within 10 seconds.
_KEEPALIVE = {"TCP_KEEPIDLE": 4, "TCP_KEEPINTVL": 2, "TCP_KEEPCNT": 3}


class _Letter(NamedTuple):
    message: Message
    reply: Future[Message]


@dataclass
class _Inbox:
    letters: list[_Letter] = field(default_factory=list)
    posted: asyncio.Event = field(default_factory=asyncio.Event)
    connected: bool = False
    # Of its last request.
    key: bytes = b""
    installation: str | None = None
    silent_ticks: int = 0
    closed_ticks: int = 0
    # The far end of the connection that its heartbeats come over.
    peer: tuple[str, int] | None = None

    def unanswered(self) -> list[_Letter]:
        self.letters = [letter for letter in self.letters if not letter.reply.done()]
        return self.letters


class Server:
    """Only the server's own thread changes an inbox, so nothing that a study does can hold up a request."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry
        self._inboxes: dict[str, _Inbox] = {}
        self._loop = asyncio.new_event_loop()
        app = FastAPI(openapi_url=None)
        app.add_route("/{action:path}", self._respond, methods=["POST"])
        config = uvicorn.Config(
            app,
            ssl_certfile=registry.certificate_file,
            ssl_keyfile=registry.key_file,
            log_config=None,
            log_level=logging.CRITICAL,
            ws="none",
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=0,
        )
        config.load()
        assert config.ssl is not None
        config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
        self._http = uvicorn.Server(config)

    @contextmanager
    def serving(self, listener: socket.socket) -> Iterator[None]:
        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                self._loop.call_soon(self._tick)
                runner.run(self._http.serve([listener]))

        thread = threading.Thread(target=run, name="transport", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._http.should_exit = True
            thread.join(_SHUTDOWN_SECONDS)  # Bounded, so that no stuck request can keep Ctrl-C from working.

    def is_revoked(self, site: str) -> bool:
        return self.registry.key_of(site) is None

    def is_connected(self, site: str) -> bool:
        return site in self._inboxes and self._inboxes[site].connected

    def post(self, site: str, message: Message) -> Future[Message]:
        letter = _Letter(message, Future())

        def deliver() -> None:
            inbox = self._inboxes.setdefault(site, _Inbox())
            inbox.letters.append(letter)
            inbox.posted.set()

        self._loop.call_soon_threadsafe(deliver)
        return letter.reply

    def _tick(self) -> None:
        """Silence is counted in ticks, so time in which this process could not listen counts against no site."""
        peers = {connection.client for connection in self._http.server_state.connections}
        for inbox in self._inboxes.values():
            inbox.silent_ticks += 1
            inbox.closed_ticks = 0 if inbox.peer in peers else inbox.closed_ticks + 1
            inbox.connected &= inbox.closed_ticks <= GONE_TICKS and inbox.silent_ticks <= STALLED_TICKS
            inbox.unanswered()  # Lets go of finished messages.
        self._loop.call_later(_TICK_SECONDS, self._tick)

    async def _respond(self, request: Request) -> Response:
        """Whoever is refused is refused before their request's body is read."""
        headers, action = request.headers, request.path_params["action"]
        site, signed_at = headers.get(protocol.SITE_HEADER, ""), headers.get(protocol.TIME_HEADER, "")
        key = self.registry.key_of(site) or b""
        is_member = bool(key) and is_signed(signed_at, headers.get(protocol.SIGNATURE_HEADER, ""), key)
        if headers.get(protocol.VERSION_HEADER, protocol.VERSION) != protocol.VERSION:
            if is_member:
                console.print(f"Refused {site}: it must install fl-aver {protocol.VERSION}.")
            return Response(None, status.HTTP_426_UPGRADE_REQUIRED, {protocol.VERSION_HEADER: protocol.VERSION})
        if action not in ("heartbeat", "poll", "reply", "leave"):
            return Response(None, status.HTTP_404_NOT_FOUND)
        if not is_member:
            return Response(None, status.HTTP_403_FORBIDDEN)
        if not signed_at.isdecimal() or abs(time.time() - float(signed_at)) > protocol.MAX_CLOCK_SKEW_SECONDS:
            return Response(None, status.HTTP_401_UNAUTHORIZED)
        length = headers.get("content-length", "")
        if "transfer-encoding" in headers or not length.isdecimal() or int(length) > protocol.MAX_MESSAGE_BYTES:
            return Response(None, status.HTTP_413_CONTENT_TOO_LARGE)

        inbox, installation = self._inboxes.setdefault(site, _Inbox()), headers.get(protocol.INSTALLATION_HEADER)
        if inbox.connected and inbox.key == key and inbox.installation != installation:
            return Response(None, status.HTTP_409_CONFLICT)
        inbox.key, inbox.installation, inbox.connected = key, installation, action != "leave"
        inbox.silent_ticks = inbox.closed_ticks = 0
        if action == "heartbeat":
            inbox.peer = request.scope["client"]
        elif action == "poll":
            message = await _next_message(inbox)
            # It may have been revoked while it waited.
            if message and self.registry.key_of(site) == key:
                return Response(await asyncio.to_thread(to_bytes, message))
        elif action == "reply":
            await _take_reply(inbox, request.query_params.get("to"), await request.body())
        return Response(None, status.HTTP_204_NO_CONTENT)


async def _next_message(inbox: _Inbox) -> Message | None:
    """A site polls only when it is idle. So what it has not answered was lost, and is sent again."""
    if not inbox.unanswered():
        inbox.posted.clear()
        with suppress(TimeoutError):
            await asyncio.wait_for(inbox.posted.wait(), protocol.POLL_SECONDS)
    return next((letter.message for letter in inbox.unanswered()), None)


async def _take_reply(inbox: _Inbox, message_id: str | None, body: bytes) -> None:
    for message, reply in inbox.unanswered():
        if message.metadata.message_id == message_id:
            with suppress(InvalidStateError):
                reply.set_result(await asyncio.to_thread(_as_reply_to, message, body))


def _as_reply_to(message: Message, body: bytes) -> Message:
    """Nothing of the site's own metadata is kept, so it cannot speak as another or to another."""
    try:
        sent = from_bytes(body)
        if sent.has_content():
            return Message(sent.content, reply_to=message)
        return error_reply(message, protocol.printable(sent.error.reason))
    except Exception:  # Foreign bytes fail in many ways.
        return error_reply(message, "its reply is malformed")


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {join_address(host, port)}: {error.strerror}. "
            "Stop what uses the port, or name an address of this machine with --listen."
        ) from error
    # Each connection inherits these.
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for name, value in _KEEPALIVE.items():
        if hasattr(socket, name):
            listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return listener
