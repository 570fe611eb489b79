"""All that the coordinator's port serves: five routes of Flower's Fleet API. There is no Control API."""

from base64 import b64decode
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import SimpleNamespace

from anyio import to_thread
from fastapi import Depends, FastAPI, HTTPException, Request, Response, status
from fastapi.responses import JSONResponse
from flwr.proto.fleet_pb2 import ActivateNodeRequest, PushMessagesRequest
from flwr.supercore.constant import FLEET_HTTP_PUBLIC_KEY_HEADER
from flwr.supercore.error import http_error_translator
from flwr.supercore.protobuf.translation import ProtobufTranslationMiddleware
from flwr.superlink.routers.fleet.node_auth import authenticate_node
from flwr.superlink.routers.fleet.router import router
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint

from fl_aver.federation.deployment.link_state import Mailboxes
from fl_aver.federation.deployment.wire import INSTALLATION_HEADER, MAX_MESSAGE_BYTES, VERSION, VERSION_HEADER
from fl_aver.progress import console

ROUTES = frozenset(
    f"/v1/fleet/{name}"
    for name in ("activate-node", "deactivate-node", "send-node-heartbeat", "pull-messages", "push-messages")
)
# Each idle site keeps one thread waiting in its poll.
_THREADS = 2048


def _named_key(request: Request) -> bytes:
    try:
        return b64decode(request.headers.get(FLEET_HTTP_PUBLIC_KEY_HEADER, ""), validate=True)
    except ValueError:
        return b""


def fleet_app(mailboxes: Mailboxes) -> FastAPI:
    installations: dict[bytes, str | None] = {}

    async def gate(request: Request, call_next: RequestResponseEndpoint) -> Response:
        """Turns strangers away before their request is read."""
        if request.method != "POST" or request.scope["path"] not in ROUTES or request.url.path not in ROUTES:
            return JSONResponse("No such route.", status.HTTP_404_NOT_FOUND)
        if (sender := mailboxes.member(_named_key(request))) is None:
            return JSONResponse("Unknown or revoked site.", status.HTTP_403_FORBIDDEN)
        # Flower's middleware looks at the signed time only after the upload, when a slow one's has run out.
        request.state.sender = sender
        request.state.protobuf_request = ActivateNodeRequest(public_key=sender.public_key)
        try:
            authenticate_node(request)
        except HTTPException as error:
            return JSONResponse(error.detail, error.status_code)
        if request.headers.get(VERSION_HEADER) != VERSION:
            console.print(f"Refused {sender.name}: it must install fl-aver {VERSION}.")
            return JSONResponse("Another version.", status.HTTP_426_UPGRADE_REQUIRED, {VERSION_HEADER: VERSION})
        length = request.headers.get("content-length", "")
        if "transfer-encoding" in request.headers or not length.isdecimal() or int(length) > MAX_MESSAGE_BYTES:
            return JSONResponse("Too large.", status.HTTP_413_CONTENT_TOO_LARGE)
        return await call_next(request)

    def check_sender(request: Request) -> None:
        """The body, now that it is read, must be that of the site that signed."""
        body, sender = request.state.protobuf_request, request.state.sender
        if isinstance(body, ActivateNodeRequest):
            claimed = mailboxes.get_node_id_by_public_key(body.public_key)
        else:
            claimed = getattr(body, "node", body).node_id
        if claimed != sender.node_id or mailboxes.get_node_id_by_public_key(sender.public_key) != claimed:
            raise HTTPException(status.HTTP_401_UNAUTHORIZED, "Not this site's node.")
        if isinstance(body, PushMessagesRequest):
            if [message.metadata.src_node_id for message in body.messages_list] != [claimed]:
                raise HTTPException(status.HTTP_400_BAD_REQUEST, "A site speaks for itself alone.")
        elif isinstance(body, ActivateNodeRequest):
            installation = request.headers.get(INSTALLATION_HEADER)
            if installations.get(body.public_key, installation) != installation and claimed in mailboxes.online():
                raise HTTPException(status.HTTP_409_CONFLICT, "This site is connected from elsewhere.")
            installations[body.public_key] = installation

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        to_thread.current_default_thread_limiter().total_tokens = _THREADS
        yield

    middleware = [
        Middleware(BaseHTTPMiddleware, dispatch=gate),
        Middleware(BaseHTTPMiddleware, dispatch=http_error_translator),
        Middleware(ProtobufTranslationMiddleware),
    ]
    app = FastAPI(openapi_url=None, middleware=middleware, lifespan=lifespan)
    app.state.linkstate_factory = SimpleNamespace(state=lambda: mailboxes)
    app.state.enable_supernode_auth = True
    app.include_router(router, dependencies=[Depends(check_sender)])
    return app
