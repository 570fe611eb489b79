"""Runs the app on the loopback interface, and nowhere else."""

import socket
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from fl_aver.errors import UserError

LOOPBACK = "127.0.0.1"


def listening(port: int) -> socket.socket:
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise UserError(
            f"Port {port} is taken or not allowed. Choose another with --port, or give --port 0."
        ) from error
    # Connections inherit this. Without it an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(app: ASGIApp, listener: socket.socket) -> None:
    """Returns when the user stops it."""
    config = uvicorn.Config(
        app, log_level="warning", lifespan="off", ws="none", proxy_headers=False, timeout_graceful_shutdown=2
    )
    with suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
