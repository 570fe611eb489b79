"""Runs functions as Ray tasks. A task changes nothing outside its own folder, so a lost one is simply run again."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from fl_aver.code_version import code_version
from fl_aver.errors import UserError
from fl_aver.federation.cluster.worker import Lacking, perform, tidy

RETRIES = 3
SECONDS_WITHOUT_WORKERS = 60
_TIDYING_SECONDS = 10
# It imports all that a worker runs.
_CODE = "fl_aver.federation.ray_runtime"


@dataclass
class _Call:
    arguments: Sequence[Any]
    task: ray.ObjectRef
    done: bool = False
    result: Any = None


class Cluster:
    def __init__(self, cpus: float, gpus: float) -> None:
        self.cpus, self._gpus = cpus, gpus
        self._session = uuid.uuid4().hex
        self._lent: dict[str, ray.ObjectRef] = {}
        self._task = ray.remote(
            num_cpus=cpus,
            num_gpus=gpus,
            max_retries=RETRIES,
            # Ray would start a new process for each call that uses a GPU.
            max_calls=0,
            # Ray would prefer the node that holds the arguments, which is always the driver's.
            scheduling_strategy="SPREAD",
        )(perform)
        self._check_nodes()

    def map[T](self, work: Callable[..., T], calls: Iterable[Sequence[Any]]) -> Iterator[T]:
        """The results of `work(folder, *arguments)`, in order. It keeps all workers busy, but runs no further ahead."""
        most_running = 2 * max(int(ray.cluster_resources().get("CPU", 1) / self.cpus), 1)
        running: deque[_Call] = deque()
        for arguments in calls:
            running.append(_Call((work, *arguments), self._submit(work, *arguments)))
            if len(running) >= most_running:
                yield self._oldest(running)
        while running:
            yield self._oldest(running)

    def close(self) -> None:
        tasks = list(self._on_each_node(tidy, self._session))
        ray.wait(tasks, num_returns=len(tasks), timeout=_TIDYING_SECONDS)

    def _submit(self, work: Callable[..., Any], *arguments: Any) -> ray.ObjectRef:
        return self._task.remote(self._session, list(self._lent), work, *self._lent.values(), *arguments)

    def _oldest(self, running: deque[_Call]) -> Any:
        while not running[0].done:
            open_calls = {call.task: call for call in running if not call.done}
            call = open_calls[self._any_finished(list(open_calls))]
            try:
                result = ray.get(call.task)
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            if isinstance(result, Lacking):
                if result.key not in self._lent:
                    self._lent[result.key] = ray.put(result.fetch())
                call.task = self._submit(*call.arguments)
            else:
                call.done, call.result = True, result
        return running.popleft().result

    def _any_finished(self, tasks: list[ray.ObjectRef]) -> ray.ObjectRef:
        had_workers = time.monotonic()
        while not (finished := ray.wait(tasks, timeout=2, fetch_local=False)[0]):
            if self._able_nodes():
                had_workers = time.monotonic()
            elif time.monotonic() - had_workers > SECONDS_WITHOUT_WORKERS:
                raise self._no_workers()
        return finished[0]

    def _able_nodes(self) -> list[dict[str, Any]]:
        needs = {"CPU": self.cpus, "GPU": self._gpus}
        alive = [node for node in ray.nodes() if node["Alive"]]
        return [node for node in alive if all(node["Resources"].get(k, 0) >= need for k, need in needs.items())]

    def _no_workers(self) -> UserError:
        return UserError(
            f"No node of the Ray cluster has {self.cpus:g} CPUs and {self._gpus:g} GPUs for a client. "
            "Add one, or lower runtime.cpus_per_client. Finished rounds are kept for the same command."
        )

    def _on_each_node(self, function: Callable[[str], Any], argument: str) -> dict[ray.ObjectRef, str]:
        """The tasks, each with its node's name."""
        task = ray.remote(num_cpus=0)(function)
        places = {node["NodeID"]: node["NodeManagerHostname"] for node in self._able_nodes()}
        return {
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(place, soft=False)).remote(argument): name
            for place, name in places.items()
        }

    def _check_nodes(self) -> None:
        if not (tasks := self._on_each_node(code_version, _CODE)):
            raise self._no_workers()
        ours = code_version(_CODE)
        for task, name in tasks.items():
            try:
                theirs = ray.get(task)
            except ray.exceptions.RayTaskError:
                theirs = None
            if theirs != ours:
                raise UserError(f"Ray node {name} lacks this version of fl-aver or its libraries. Install it there.")
