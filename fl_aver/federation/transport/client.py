"""A site's end. It hands each message to the function that it was given, and never fetches code."""

import io
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import httpx
from flwr.app import Message

from fl_aver.errors import UserError
from fl_aver.federation.flower.transport import from_bytes, to_bytes
from fl_aver.federation.transport import protocol
from fl_aver.federation.transport.credentials import Invitation, load_key, signature

_RETRY_SECONDS = 1.0


class Connection:
    """Stays with its coordinator through restarts and broken links, until `stop` is called or it is refused."""

    def __init__(self, invitation: Invitation, installation: str, notify: Callable[[str], None]) -> None:
        self._invitation, self._key, self._notify = invitation, load_key(invitation.key), notify
        self._stopping = threading.Event()
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.minimum_version = ssl.TLSVersion.TLSv1_3
        trust.load_verify_locations(cadata=invitation.certificate)
        headers = {
            protocol.VERSION_HEADER: protocol.VERSION,
            protocol.SITE_HEADER: invitation.site,
            protocol.INSTALLATION_HEADER: installation,
        }
        # Heartbeats have a connection to themselves. It is idle, so the coordinator's kernel can tell if it is cut.
        self._messages, self._beats = (
            httpx.Client(base_url=f"https://{invitation.address}", headers=headers, verify=trust, timeout=20)
            for _ in range(2)
        )

    def stop(self) -> None:
        """Ends `serve`, once the reply that is being made has been sent."""
        self._stopping.set()

    def serve(self, answer: Callable[[Message], Message]) -> None:
        connected: bool | None = None
        # Work that is done outlasts a broken link: it is sent until the coordinator has it, and never done twice.
        reply: Message | None = None
        with self._messages, self._beats, self._heartbeats():
            while not self._stopping.is_set():
                try:
                    if not connected:
                        self.post("heartbeat")
                        self._notify(f"Connected to {self._invitation.address} as {self._invitation.site}.")
                        connected = True
                    if reply is None and (data := self.post("poll")):
                        reply = answer(from_bytes(data))
                    if reply is not None:
                        self.post(f"reply?to={reply.metadata.reply_to_message_id}", to_bytes(reply))
                        reply = None
                except httpx.HTTPError as error:
                    if refusal := self._refusal(error):
                        raise UserError(refusal) from error
                    if connected is not False and not self._stopping.is_set():
                        self._notify(f"Waiting for the coordinator at {self._invitation.address}.")
                    connected = False
                    self._stopping.wait(_RETRY_SECONDS)

    def post(self, action: str, body: bytes = b"") -> bytes:
        now = str(int(time.time()))
        headers = {protocol.TIME_HEADER: now, protocol.SIGNATURE_HEADER: signature(now, self._key)}
        http = self._beats if action == "heartbeat" else self._messages
        # A stream goes out in pieces. The time limit holds for each write, so a model can get through a slow link.
        return http.post(action, content=io.BytesIO(body), headers=headers).raise_for_status().content

    @contextmanager
    def _heartbeats(self) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            while not done.wait(protocol.HEARTBEAT_SECONDS):
                with suppress(httpx.HTTPError):
                    self.post("heartbeat")
            with suppress(httpx.HTTPError):
                self.post("leave")

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _refusal(self, error: httpx.HTTPError) -> str | None:
        """What to tell the user, where trying again cannot help."""
        site, address = self._invitation.site, self._invitation.address
        if not isinstance(error, httpx.HTTPStatusError):
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return f"{address} is not the coordinator who wrote this invitation. Ask for a new invitation."
            return None
        match error.response.status_code:
            case httpx.codes.FORBIDDEN:
                return f"The coordinator does not know '{site}', or has revoked it. Ask for a new invitation."
            case httpx.codes.UPGRADE_REQUIRED | httpx.codes.NOT_FOUND:
                theirs = protocol.printable(error.response.headers.get(protocol.VERSION_HEADER, "of an earlier date"))
                return f"The coordinator runs fl-aver {theirs}, and this site {protocol.VERSION}. Install the same."
            case httpx.codes.CONFLICT:
                return f"'{site}' is connected from another machine or folder. Each site needs its own invitation."
            case httpx.codes.UNAUTHORIZED:
                return "This machine's clock differs from the coordinator's. Set both from a time server."
            case httpx.codes.REQUEST_ENTITY_TOO_LARGE:
                return f"An update is over the limit of {protocol.MAX_MESSAGE_BYTES >> 20} MB. Use a smaller model."
        return None
