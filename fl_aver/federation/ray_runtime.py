"""`runtime=ray`: starts a local Ray, or joins a cluster, with all that calls home switched off."""

import importlib.util
import logging
import os
import site
import socket
from collections.abc import Iterator, MutableMapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from fl_aver.errors import UserError
from fl_aver.federation.runtime import Runtime
from fl_aver.settings import Positive, settings

if TYPE_CHECKING:
    from flwr.serverapp import Grid

    from fl_aver.training.client import Client

_CONNECT_SECONDS = 10


@settings
class RayRuntime(Runtime):
    address: str | None = None
    cpus_per_client: Positive = 1.0
    # Asked for only where the device is cuda.
    gpus_per_client: Positive = 0.25

    def __post_init__(self) -> None:
        if importlib.util.find_spec("ray") is None:
            raise UserError('runtime=ray needs Ray. Install fl-aver with its extra, as in `pip install ".[ray]"`.')

    @contextmanager
    def connect(self, clients: Sequence[Client]) -> Iterator[Grid]:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        # Opts in to Ray's coming default, which it otherwise warns about at every start.
        os.environ.setdefault("RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO", "0")
        on_loopback = self.address is None or _reached(self.address) in ("127.0.0.1", "::1")

        import ray
        from ray._private import ray_constants

        from fl_aver.federation.simulation.ray_grid import RayGrid

        # Ray reads these from the environment when it is imported, which may have happened already.
        switches = _overridden(
            vars(ray_constants),
            # Under `uv run` it would upload the working folder, with any recordings in it, to the cluster.
            RAY_ENABLE_UV_RUN_RUNTIME_ENV=False,
            # Off, it stays on loopback. On, it opens a socket to a public address to learn its own.
            ENABLE_RAY_CLUSTER=ray_constants.ENABLE_RAY_CLUSTER and not on_loopback,
        )
        gpus = self.gpus_per_client if clients[0].workspace.device == "cuda" else 0
        with switches, TemporaryDirectory() as home:
            try:
                with _overridden(os.environ, **({} if self.address else _head_environment(Path(home)))):
                    ray.init(
                        self.address or "local",
                        include_dashboard=False,
                        logging_level=logging.ERROR,
                        log_to_driver=False,
                    )
                yield RayGrid(clients, self.cpus_per_client, gpus)
            except (ray.exceptions.RayError, ConnectionError) as error:
                cause = str(error).strip().partition("\n")[0]
                raise UserError(f"Ray failed: {cause} Finished rounds are kept for the same command.") from error
            finally:
                ray.shutdown()


@contextmanager
def _overridden(variables: MutableMapping[str, Any], **values: object) -> Iterator[None]:
    before = {name: variables[name] for name in values if name in variables}
    variables.update(values)
    try:
        yield
    finally:
        for name in values:
            del variables[name]
        variables.update(before)


def _reached(address: str) -> str:
    """The address that answered. Ray itself would try a dead one for many minutes."""
    try:
        if address == "auto":
            from ray._private.services import get_ray_address_from_environment

            address = get_ray_address_from_environment(address, None)
        if "://" in address:
            raise ValueError("a Ray Client connection cannot be used")
        parts = urlsplit(f"//{address}")
        with socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS) as connection:
            return connection.getpeername()[0]
    except (OSError, ValueError) as error:
        raise UserError(f"No Ray cluster answers at '{address}' ({error}). Give its head's HOST:PORT.") from error


def _head_environment(home: Path) -> dict[str, str]:
    """For the processes of a Ray that is started here."""
    from huggingface_hub.constants import HF_HOME

    # Without this file the head probes cloud metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    moved = {"HOME": str(home), "HF_HOME": HF_HOME, "PYTHONUSERBASE": site.getuserbase()}
    return moved | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
