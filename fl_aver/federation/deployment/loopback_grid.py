"""The real transport on a loopback port, with one supervised process per client."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from flwr.app import Message

from fl_aver.errors import UserError
from fl_aver.federation.transport.credentials import Invitation
from fl_aver.federation.transport.grid import RemoteGrid
from fl_aver.federation.transport.registry import Registry
from fl_aver.federation.transport.server import Server, listen
from fl_aver.training.client import Client

_MOST_STARTS = 3


class _ClientProcess:
    def __init__(self, invitation: Invitation, client: Client) -> None:
        self._name = client.name
        # It goes down a pipe to our own child, never to disk. The child reads it whole before its slow imports.
        self._brief = pickle.dumps(pickle.dumps((invitation, client)))
        self._starts = 0
        self._process: subprocess.Popen[bytes] | None = None

    def keep_alive(self) -> None:
        if self._process and self._process.poll() is None:
            return
        if self._starts == _MOST_STARTS:
            raise UserError(
                f"The process of client {self._name} ended {_MOST_STARTS} times. Finished rounds are kept. "
                "If memory is short, use fewer clients or runtime=inprocess."
            )
        self.stop()
        self._starts += 1
        self._process = subprocess.Popen(
            [sys.executable, "-m", "fl_aver.federation.deployment.loopback_client"],
            stdin=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "no_proxy": "*"},
            start_new_session=True,  # Ctrl-C is for this process, which then ends the others.
        )
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(self._brief)
            self._process.stdin.flush()

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


class LoopbackGrid(RemoteGrid):
    def __init__(self, server: Server, processes: Mapping[str, _ClientProcess]) -> None:
        super().__init__(server, list(processes))
        self._processes = processes

    def absence(self, site: str) -> None:
        """No client drops out, however busy the machine is, so results are those of any other runtime."""
        self._processes[site].keep_alive()

    def _collect(self, message_ids: Sequence[str]) -> list[Message]:
        replies = super()._collect(message_ids)
        for reply in replies:
            if reply.has_error():
                raise UserError(reply.error.reason)
        return replies


@contextmanager
def loopback_grid(clients: Sequence[Client]) -> Iterator[LoopbackGrid]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fl-aver-loopback-")))
        listener = stack.enter_context(listen("127.0.0.1", 0))
        server = Server(Registry.create(folder, f"127.0.0.1:{listener.getsockname()[1]}"))
        stack.enter_context(server.serving(listener))
        processes = {}
        for number, client in enumerate(clients):
            invitation = server.registry.invite(f"client-{number}")
            processes[invitation.site] = _ClientProcess(invitation, client)
            stack.callback(processes[invitation.site].stop)
        yield LoopbackGrid(server, processes)
