"""Keeps other sites out. Any page that the user visits can make the browser send requests to this machine."""

import re
from dataclasses import dataclass

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LARGEST_UPLOAD = 32_000_000

# Any port, since a tunnel may give the page another. A name that was merely pointed at this machine is refused.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        "media-src 'self' blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    # A deleted sample must not live on in the browser's cache.
    "Cache-Control": "no-store",
}


def refusal(status: int, message: str) -> JSONResponse:
    return JSONResponse({"detail": message}, status)


@dataclass(frozen=True)
class Guard:
    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":
            await send({"type": "websocket.close"})
            return

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        await (_objection(scope) or self.app)(scope, receive, send_with_headers)


def _objection(scope: Scope) -> JSONResponse | None:
    headers = Headers(scope=scope)
    host = headers.get("host", "")
    if not _OWN_HOST.fullmatch(host):
        return refusal(403, "This page answers only at 127.0.0.1 or localhost.")
    # Browsers name no origin when they fetch media or scripts, but they say whether it is another.
    foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    followed_link = scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    if (foreign and not followed_link) or headers.get("origin") not in (None, f"http://{host}"):
        return refusal(403, "Requests from other sites are refused.")
    if "transfer-encoding" in headers:
        return refusal(411, "An upload must state its length.")
    if int(headers.get("content-length", 0)) > LARGEST_UPLOAD:
        return refusal(413, f"An upload may hold {LARGEST_UPLOAD / 1e6:.0f} MB at most. Lower --seconds.")
    return None
