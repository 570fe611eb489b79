"""Where a simulation's clients run."""

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING

from fl_aver.settings import Plugin, settings

if TYPE_CHECKING:
    from flwr.serverapp import Grid

    from fl_aver.training.client import Client


@settings
class Runtime(Plugin):
    """`runtime=inprocess`. Other runtimes override `connect`."""

    @contextmanager
    def connect(self, clients: Sequence[Client]) -> Iterator[Grid]:
        """A grid with one node per client. Whatever the clients store must end up in their own workspaces."""
        from fl_aver.federation.simulation.host import HostGrid

        with closing(HostGrid(clients)) as grid:
            yield grid
