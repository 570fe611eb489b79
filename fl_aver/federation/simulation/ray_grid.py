"""A Flower grid whose clients run as Ray tasks. Clients keep their state in files, so Ray may rerun a lost task."""

import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from tempfile import NamedTemporaryFile

import ray
from flwr.app import Context, Message
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fl_aver.code_version import code_version
from fl_aver.errors import UserError
from fl_aver.federation.client_app import client_app
from fl_aver.federation.flower.records import assume_identity
from fl_aver.federation.simulation.inprocess import InProcessGrid
from fl_aver.training.client import Client

RETRIES = 3
SECONDS_WITHOUT_WORKERS = 60


def _answer(client: Client, message: Message, context: Context) -> tuple[Message, Context]:
    assume_identity()
    return client_app(lambda _: client)(message, context), context


def _look_around(marker: Path) -> tuple[bool, str]:
    return marker.exists(), code_version(__name__)


class RayGrid(InProcessGrid):
    def __init__(self, clients: Sequence[Client], cpus: float, gpus: float) -> None:
        super().__init__(clients)
        self._needs = {"CPU": cpus, "GPU": gpus}
        # Without max_calls=0, Ray would start a new process for each call that uses a GPU.
        self._task = ray.remote(num_cpus=cpus, num_gpus=gpus, max_retries=RETRIES, max_calls=0)(_answer)
        self._stored = {node: ray.put(client) for node, client in self.clients.items()}
        self._check_nodes(clients[0].workspace.cache_dir)

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        """Keeps every worker busy, but does not run so far ahead that replies pile up."""
        most_running = 2 * max(int(ray.cluster_resources().get("CPU", 1) / self._needs["CPU"]), 1)
        running: deque[ray.ObjectRef] = deque()
        for message in messages:
            node = message.metadata.dst_node_id
            running.append(self._task.remote(self._stored[node], message, self.contexts[node]))
            if len(running) >= most_running:
                yield self._reply(running.popleft())
        while running:
            yield self._reply(running.popleft())

    def _reply(self, task: ray.ObjectRef) -> Message:
        had_workers = time.monotonic()
        while not ray.wait([task], timeout=2)[0]:
            if self._able_nodes():
                had_workers = time.monotonic()
            elif time.monotonic() - had_workers > SECONDS_WITHOUT_WORKERS:
                raise self._no_workers()
        try:
            reply, context = ray.get(task)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error
        self.contexts[context.node_id] = context
        return reply

    def _able_nodes(self) -> list[dict]:
        alive = [node for node in ray.nodes() if node["Alive"]]
        return [node for node in alive if all(node["Resources"].get(k, 0) >= need for k, need in self._needs.items())]

    def _no_workers(self) -> UserError:
        return UserError(
            f"No node of the Ray cluster has {self._needs['CPU']:g} CPUs and {self._needs['GPU']:g} GPUs for a client. "
            "Add one, or lower runtime.cpus_per_client. Finished rounds are kept for the same command."
        )

    def _check_nodes(self, cache_dir: Path) -> None:
        if not (nodes := self._able_nodes()):
            raise self._no_workers()
        look = ray.remote(num_cpus=0)(_look_around)
        with NamedTemporaryFile(dir=cache_dir, prefix=".seen-") as marker:
            places = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes]
            tasks = [look.options(scheduling_strategy=place).remote(Path(marker.name)) for place in places]
            for node, task in zip(nodes, tasks, strict=True):
                try:
                    sees_cache, code = ray.get(task)
                except ray.exceptions.RayTaskError:
                    sees_cache, code = True, "none"
                name = node["NodeManagerHostname"]
                if not sees_cache:
                    raise UserError(f"Ray node {name} cannot see {cache_dir}. Put cache_dir on a shared file system.")
                if code != code_version(__name__):
                    raise UserError(
                        f"Ray node {name} lacks this version of fl-aver or its libraries. Install it there."
                    )
