"""A site's SuperNode. It hands messages to the ClientApp that it was given, and never fetches an app bundle."""

import io
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx
from flwr.app import Message
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest, PullMessagesRequest, PushMessagesRequest
from flwr.proto.heartbeat_pb2 import SendNodeHeartbeatRequest
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import Node
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufRequestContext
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor

from fl_aver.errors import UserError
from fl_aver.federation.deployment.credentials import load_key, public_half
from fl_aver.federation.deployment.invitation import Invitation
from fl_aver.federation.deployment.wire import (
    HEARTBEAT_SECONDS,
    INSTALLATION_HEADER,
    MAX_MESSAGE_BYTES,
    POLL_SECONDS,
    VERSION,
    VERSION_HEADER,
)

_RETRY_SECONDS = 1.0


class _InPieces:
    """The time limit holds for each write. A model that is written at once would never get through a slow link."""

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        request = context.request
        request.stream = httpx.Request(request.method, request.url, content=io.BytesIO(request.content)).stream
        return call_next(context)


class Fleet(FleetHttpClient):
    """Flower's Fleet client, tied to the one coordinator of an invitation."""

    def __init__(self, invitation: Invitation, installation: str) -> None:
        key = load_key(invitation.key)
        trust = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trust.minimum_version = ssl.TLSVersion.TLSv1_3
        trust.load_verify_locations(cadata=invitation.certificate)
        steps: list[Any] = [NodeAuthHttpInterceptor(key, key.public_key()), _InPieces()]
        super().__init__(f"https://{invitation.address}", interceptors=steps, verify=trust, timeout=2 * POLL_SECONDS)
        self._client.follow_redirects = False
        self._client.headers.update({VERSION_HEADER: VERSION, INSTALLATION_HEADER: installation})
        self._public_key = public_half(invitation.key).encode()

    def activate(self) -> Node:
        request = ActivateNodeRequest(public_key=self._public_key, heartbeat_interval=HEARTBEAT_SECONDS)
        return Node(node_id=self.ActivateNode(request).node_id)

    def pull(self, node: Node) -> list[Message]:
        return list(map(message_from_proto, self.PullMessages(PullMessagesRequest(node=node)).messages_list))

    def push(self, node: Node, reply: Message) -> None:
        request = PushMessagesRequest(node=node, message_object_trees=[ObjectTree()])
        request.messages_list.append(message_to_proto(reply))
        self.PushMessages(request)


class SuperNode:
    """Stays with its coordinator through restarts and broken links, until `stop` is called or it is refused."""

    def __init__(self, invitation: Invitation, installation: str, notify: Callable[[str], None]) -> None:
        self._invitation = invitation
        self._installation = installation
        self._notify = notify
        self._said = ""
        self._stopping = threading.Event()

    def stop(self) -> None:
        """Ends `serve`, once the reply that is being made has been delivered."""
        self._stopping.set()

    def serve(self, answer: Callable[[Message], Message]) -> None:
        with Fleet(self._invitation, self._installation) as fleet:
            while not self._stopping.is_set():
                node = None
                try:
                    node = fleet.activate()
                    self._say(f"Connected to {self._invitation.address} as {self._invitation.site}.")
                    self._work(fleet, node, answer)
                except httpx.HTTPError as error:
                    if refusal := self._refusal(error, activated=node is not None):
                        raise UserError(refusal) from error
                    self._say(f"Waiting for the coordinator at {self._invitation.address}.")
                    self._stopping.wait(_RETRY_SECONDS)

    def _work(self, fleet: Fleet, node: Node, answer: Callable[[Message], Message]) -> None:
        try:
            with self._heartbeats(fleet, node):
                while not self._stopping.is_set():
                    for message in fleet.pull(node):
                        self._deliver(fleet, node, answer(message))
        except httpx.HTTPError:
            raise  # The coordinator keeps our place, and our message, while we reconnect.
        except BaseException:
            self._leave(fleet, node)
            raise
        self._leave(fleet, node)

    def _deliver(self, fleet: Fleet, node: Node, reply: Message) -> None:
        """Work that is done outlasts a broken link. A coordinator that has restarted ends the attempts with a 401."""
        while True:
            try:
                return fleet.push(node, reply)
            except httpx.TransportError as error:
                if self._stopping.is_set() or self._refusal(error, activated=True):
                    raise
                time.sleep(_RETRY_SECONDS)

    @staticmethod
    def _leave(fleet: Fleet, node: Node) -> None:
        with suppress(httpx.HTTPError):
            fleet.DeactivateNode(DeactivateNodeRequest(node_id=node.node_id))

    @staticmethod
    @contextmanager
    def _heartbeats(fleet: Fleet, node: Node) -> Iterator[None]:
        done = threading.Event()

        def beat() -> None:
            while not done.wait(HEARTBEAT_SECONDS / 3):
                with suppress(httpx.HTTPError):
                    fleet.SendNodeHeartbeat(SendNodeHeartbeatRequest(node=node, heartbeat_interval=HEARTBEAT_SECONDS))

        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._notify(text)

    def _refusal(self, error: httpx.HTTPError, activated: bool) -> str | None:
        """What to tell the user, where trying again cannot help."""
        site, address = self._invitation.site, self._invitation.address
        if not isinstance(error, httpx.HTTPStatusError):
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                return f"{address} is not the coordinator who wrote this invitation. Ask for a new invitation."
            return None
        match error.response.status_code:
            case httpx.codes.FORBIDDEN:
                return f"The coordinator does not know '{site}', or has revoked it. Ask for a new invitation."
            case httpx.codes.UPGRADE_REQUIRED:
                wanted = error.response.headers.get(VERSION_HEADER)
                return f"The coordinator runs fl-aver {wanted!r} and this site {VERSION!r}. Install the same version."
            case httpx.codes.CONFLICT:
                return f"'{site}' is connected from another machine or folder. Each site needs its own invitation."
            case httpx.codes.UNAUTHORIZED if not activated:
                return "This machine's clock differs from the coordinator's. Set both from a time server."
            case httpx.codes.REQUEST_ENTITY_TOO_LARGE:
                return f"An update is over the limit of {MAX_MESSAGE_BYTES >> 20} MB. The study needs a smaller model."
        return None
