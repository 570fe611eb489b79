"""`runtime=loopback`: a rehearsal of a real federation on this machine."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from fl_aver.federation.runtime import Runtime
from fl_aver.settings import settings

if TYPE_CHECKING:
    from flwr.serverapp import Grid

    from fl_aver.training.client import Client


@settings
class Loopback(Runtime):
    @contextmanager
    def connect(self, clients: Sequence[Client]) -> Iterator[Grid]:
        from fl_aver.federation.deployment.loopback_grid import loopback_grid

        with loopback_grid(clients) as grid:
            yield grid
