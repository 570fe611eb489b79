import threading
from concurrent.futures import Future
from contextlib import ExitStack

import pytest

from fl_aver.federation.deployment import link_state
from fl_aver.federation.deployment.federation import Federation
from fl_aver.federation.deployment.grid import LinkGrid
from fl_aver.federation.deployment.superlink import listen, superlink
from fl_aver.federation.deployment.supernode import SuperNode


class Link:
    """A real SuperLink on a loopback port, with real SuperNodes in threads."""

    def __init__(self, folder):
        self._listener = listen("127.0.0.1", 0)
        self.port = self._listener.getsockname()[1]
        self.federation = Federation.create(folder, f"127.0.0.1:{self.port}")
        self._serving = ExitStack()
        self.grid = LinkGrid(self._serving.enter_context(superlink(self.federation, self._listener)))
        self._nodes = []

    def restart(self):
        self._serving.close()
        self.grid = LinkGrid(self._serving.enter_context(superlink(self.federation, listen("127.0.0.1", self.port))))

    def join(self, invitation, answer, installation="here"):
        """The future ends as the SuperNode does."""
        node, ended = SuperNode(invitation, installation, lambda _: None), Future()

        def serve():
            try:
                ended.set_result(node.serve(answer))
            except BaseException as error:
                ended.set_exception(error)

        self._nodes.append(node)
        threading.Thread(target=serve, daemon=True).start()
        return ended

    def node_id(self, name):
        for _ in range(3000):
            for node in self.grid.get_nodes():
                if node.name == name:
                    return node.node_id
            threading.Event().wait(0.01)
        raise AssertionError(f"{name} did not connect")

    def close(self):
        for node in self._nodes:
            node.stop()
        self._serving.close()


@pytest.fixture
def link(tmp_path, monkeypatch):
    monkeypatch.setattr(link_state, "POLL_SECONDS", 0.2)
    link = Link(tmp_path / "federation")
    yield link
    link.close()
