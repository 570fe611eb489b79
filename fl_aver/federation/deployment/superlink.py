"""Runs the SuperLink inside the coordinator's process, for as long as a study needs it."""

import logging
import socket
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn

from fl_aver.errors import UserError
from fl_aver.federation.deployment.federation import Federation
from fl_aver.federation.deployment.fleet_app import fleet_app
from fl_aver.federation.deployment.invitation import join_address
from fl_aver.federation.deployment.link_state import Mailboxes

_SHUTDOWN_SECONDS = 10.0
# uvicorn counts a connection as idle once a model is in its buffer, and would cut a download that takes longer.
_IDLE_SECONDS = 3600


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {join_address(host, port)}: {error.strerror}. "
            "Stop what uses the port, or name an address of this machine with --listen."
        ) from error


@contextmanager
def superlink(federation: Federation, listener: socket.socket) -> Iterator[Mailboxes]:
    logging.getLogger("flwr").setLevel(logging.WARNING)
    mailboxes = Mailboxes(federation)
    config = uvicorn.Config(
        fleet_app(mailboxes),
        ssl_certfile=federation.certificate_file,
        ssl_keyfile=federation.key_file,
        log_config=None,
        log_level=logging.CRITICAL,
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=1,
    )
    config.load()
    assert config.ssl is not None
    config.ssl.minimum_version = ssl.TLSVersion.TLSv1_3
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="superlink", daemon=True)
    thread.start()
    try:
        yield mailboxes
    finally:
        server.should_exit = True
        mailboxes.close()
        thread.join(_SHUTDOWN_SECONDS)  # Bounded, so that no stuck request can keep Ctrl-C from working.
        listener.close()
