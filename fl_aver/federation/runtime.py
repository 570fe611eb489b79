"""Where a simulation's features are made and its clients run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import TYPE_CHECKING, NamedTuple

from fl_aver.settings import Plugin, settings

if TYPE_CHECKING:
    from flwr.serverapp import Grid

    from fl_aver.features.cache import Extract
    from fl_aver.training.client import Client


class Machines(NamedTuple):
    """A runtime that has been started."""

    extract: Extract
    connect: Callable[[Sequence[Client]], AbstractContextManager[Grid]]


@settings
class Runtime(Plugin):
    """`runtime=inprocess`. Other runtimes on this machine override `connect`, and those on several `start`."""

    @contextmanager
    def start(self, device: str) -> Iterator[Machines]:
        from fl_aver.features.cache import extract_here

        yield Machines(extract_here, self.connect)

    @contextmanager
    def connect(self, clients: Sequence[Client]) -> Iterator[Grid]:
        """A grid with one node per client. Whatever the clients store must end up in their own workspaces."""
        from fl_aver.federation.simulation.host import HostGrid

        with closing(HostGrid(clients)) as grid:
            yield grid
