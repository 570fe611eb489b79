"""`runtime=ray`: starts a local Ray, or joins a cluster, with all that calls home switched off."""

import importlib.util
import logging
import os
import shutil
import site
import socket
from collections.abc import Iterator, MutableMapping
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import urlsplit

from fl_aver.errors import UserError
from fl_aver.federation.runtime import Machines, Runtime
from fl_aver.settings import Positive, settings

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
    def start(self, device: str) -> Iterator[Machines]:
        os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
        if self.address:
            _check_answers(self.address)

        import ray
        from ray._private import ray_constants

        from fl_aver.federation.cluster.extraction import extract_on
        from fl_aver.federation.cluster.grid import RayGrid
        from fl_aver.federation.cluster.tasks import Cluster

        # Ray reads these from the environment when it is imported, which may have happened already.
        switches = _overridden(
            vars(ray_constants),
            # Under `uv run` it would upload the working folder, with any recordings in it, to the cluster.
            RAY_ENABLE_UV_RUN_RUNTIME_ENV=False,
            # It would open a socket to a public address to learn its own, which a cluster tells it anyway.
            ENABLE_RAY_CLUSTER=False,
        )
        gpus = self.gpus_per_client if device == "cuda" else 0
        with switches, TemporaryDirectory() as home:
            try:
                _join(self.address, Path(home))
                with closing(Cluster(self.cpus_per_client, gpus)) as cluster:
                    yield Machines(partial(extract_on, cluster), lambda clients: closing(RayGrid(cluster, clients)))
            except ray.exceptions.RayError as error:
                raise _failed(error) from error
            finally:
                ray.shutdown()


def _join(address: str | None, home: Path) -> None:
    import ray

    try:
        with _overridden(os.environ, **({} if address else _head_environment(home))):
            ray.init(address or "local", include_dashboard=False, logging_level=logging.ERROR, log_to_driver=False)
    except ConnectionError as error:
        raise _failed(error) from error


def _failed(error: Exception) -> UserError:
    cause = str(error).strip().partition("\n")[0]
    return UserError(f"Ray failed: {cause} Finished rounds are kept for the same command.")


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


def _check_answers(address: str) -> None:
    """Ray itself would try a dead address for many minutes."""
    try:
        if address == "auto":
            from ray._private.services import get_ray_address_from_environment

            address = get_ray_address_from_environment(address, None)
        if "://" in address:
            raise ValueError("a Ray Client connection cannot be used")
        parts = urlsplit(f"//{address}")
        socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise UserError(f"No Ray cluster answers at '{address}' ({error}). Give its head's HOST:PORT.") from error


def _head_environment(home: Path) -> dict[str, str]:
    """For the processes of a Ray that is started here."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    # This process keeps the first token that it reads, so every head must get the one in the user's real home.
    ensure_token_if_auth_enabled()
    with suppress(FileNotFoundError):
        shutil.copytree(Path.home() / ".ray", home / ".ray")
    # Without this file the head probes cloud metadata addresses.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    moved = {"HOME": str(home), "USERPROFILE": str(home), "PYTHONUSERBASE": site.getuserbase()}
    return moved | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
