from contextlib import ExitStack

import pytest

from fl_aver.federation.transport import client, protocol
from fl_aver.federation.transport.grid import RemoteGrid
from fl_aver.federation.transport.registry import Registry
from fl_aver.federation.transport.server import Server, listen
from tests.processes import in_thread, wait_until


class Link:
    """A real server on a loopback port, with real connections in threads. Its grid has the sites a and b."""

    def __init__(self, folder):
        listener = listen("127.0.0.1", 0)
        self.port = listener.getsockname()[1]
        self.registry = Registry.create(folder, f"127.0.0.1:{self.port}")
        self._serving, self._connections = ExitStack(), []
        self._serve(listener)

    def _serve(self, listener):
        self.server = Server(self.registry)
        self._serving.enter_context(self.server.serving(listener))
        self.grid = RemoteGrid(self.server, "ab")

    def restart(self):
        self._serving.close()
        self._serve(listen("127.0.0.1", self.port))

    def connect(self, invitation, installation="here"):
        self._connections.append(client.Connection(invitation, installation, lambda _: None))
        return self._connections[-1]

    def join(self, invitation, answer, installation="here"):
        """The future ends as the site does."""
        return in_thread(self.connect(invitation, installation).serve, answer)

    def node_id(self, name):
        wait_until(lambda: self.server.is_connected(name), 30)
        return 2 + "ab".index(name)

    def close(self):
        for connection in self._connections:
            connection.stop()
        self._serving.close()


@pytest.fixture
def link(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "POLL_SECONDS", 0.2)
    monkeypatch.setattr(client, "_RETRY_SECONDS", 0.05)
    link = Link(tmp_path / "federation")
    yield link
    link.close()
