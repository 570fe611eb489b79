"""Child processes that take a share of the clients' brief calls.

They only save time. Whatever one of them cannot answer is answered in this process, which raises any error as it is.
Only a command starts them: a program may have changed its classes or PyTorch's switches, which a child would not see.
"""

import math
import os
import pickle
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from selectors import EVENT_READ, PollSelector
from time import perf_counter

from flwr.app import Message

from fl_aver.code_version import code_version
from fl_aver.federation.simulation.threads import MOST_AT_ONCE
from fl_aver.processor import cores
from fl_aver.startup import is_command
from fl_aver.training.client import Client

# Brief calls must have taken this long before processes are started for them.
START_SECONDS = 0.1
# Messages go in bundles, so that the weights are sent once for several.
BUNDLE = 16


def code_of(branch: type) -> str:
    return code_version(branch, "fl_aver.federation.simulation.child")


def send(line: Connection, value: object) -> None:
    """The newest protocol copies arrays once, and keeps read-only ones so."""
    line.send_bytes(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


class _Worker:
    def __init__(self) -> None:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "fl_aver.federation.simulation.child"],
                stdin=theirs.fileno(),
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
                process_group=0,  # Ctrl-C is for this process, which then ends the others.
            )
            self.line = Connection(ours.detach())
        # The nodes whose messages it has in hand, or None while it starts.
        self.nodes: list[int] | None = None

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self.line.close()


class Workers:
    def __init__(self, clients: Mapping[int, Client]) -> None:
        self._clients = clients
        self._workers: list[_Worker] = []
        self._lines = PollSelector()
        self._seconds, self._started = 0.0, False

    def share(
        self, messages: Sequence[Message], answer: Callable[[Message], Message], branch: type
    ) -> Iterator[Message]:
        """The replies in order. This process uses `answer` for its own share, and runs only a little ahead."""
        # After an error, replies to earlier messages may still be on their way.
        for worker in [worker for worker in self._workers if worker.nodes]:
            self._end(worker)
        if is_command() and not self._started and self._seconds >= START_SECONDS:
            self._start(min(cores(), len(messages), MOST_AT_ONCE["cpu"]) - 1)
        waiting, code = deque(messages), code_of(branch)
        # By node. None stands for a message that a worker failed to answer.
        replies: dict[int, Message | None] = {}
        for message in messages:
            node = message.metadata.dst_node_id
            while True:
                ahead = len(replies) >= BUNDLE * (len(self._workers) + 2)
                replies |= self._arrived(wait=node not in replies and (ahead or not waiting))
                if not ahead:
                    self._deal(waiting, branch, code)
                if node in replies:
                    break
                if waiting and not ahead:
                    own, start = waiting.popleft(), perf_counter()
                    replies[own.metadata.dst_node_id] = answer(own)
                    self._seconds += perf_counter() - start
            yield replies.pop(node) or answer(message)

    def close(self) -> None:
        for worker in list(self._workers):
            self._end(worker)

    def _start(self, count: int) -> None:
        self._started = True
        with suppress(OSError):
            for _ in range(count):
                self._workers.append(worker := _Worker())
                self._lines.register(worker.line, EVENT_READ, worker)

    def _deal(self, waiting: deque[Message], branch: type, code: str) -> None:
        for worker in self._workers:
            if worker.nodes == [] and len(waiting) > 1:
                count = min(BUNDLE, math.ceil(len(waiting) / (len(self._workers) + 1)))
                bundle = [waiting.popleft() for _ in range(count)]
                worker.nodes = [message.metadata.dst_node_id for message in bundle]
                # A worker that has gone is found when its replies are read.
                with suppress(OSError):
                    send(worker.line, (branch, code, bundle))

    def _arrived(self, wait: bool) -> dict[int, Message | None]:
        replies: dict[int, Message | None] = {}
        for worker in [key.data for key, _ in self._lines.select(None if wait else 0)]:
            try:
                replies.update(zip(worker.nodes or (), worker.line.recv(), strict=True))
                if worker.nodes is None:
                    send(worker.line, self._clients)
                worker.nodes = []
            except EOFError, OSError:
                replies.update(dict.fromkeys(worker.nodes or ()))
                self._end(worker)
        return replies

    def _end(self, worker: _Worker) -> None:
        self._lines.unregister(worker.line)
        self._workers.remove(worker)
        worker.end()
