"""A SuperLink on a loopback port, with one supervised process per client."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from flwr.app import Message

from fl_aver.errors import UserError
from fl_aver.federation.deployment.federation import Federation
from fl_aver.federation.deployment.grid import LinkGrid
from fl_aver.federation.deployment.invitation import Invitation
from fl_aver.federation.deployment.link_state import Mailboxes
from fl_aver.federation.deployment.superlink import listen, superlink
from fl_aver.federation.deployment.wire import HEARTBEAT_SECONDS
from fl_aver.training.client import Client

_MOST_STARTS = 3


class _Worker:
    def __init__(self, invitation: Invitation, client: Client) -> None:
        self._name = client.name
        # It goes down a pipe to our own child, never to disk. The child reads it whole before its slow imports.
        self._brief = pickle.dumps(pickle.dumps((invitation, client)))
        self._starts = 0
        self._process: subprocess.Popen[bytes] | None = None

    def keep_alive(self) -> None:
        if self._process and self._process.poll() is None:
            return
        if self._starts == _MOST_STARTS:
            raise UserError(
                f"The process of client {self._name} ended {_MOST_STARTS} times. Finished rounds are kept. "
                "If memory is short, use fewer clients or runtime=inprocess."
            )
        self.stop()
        self._starts += 1
        self._process = subprocess.Popen(
            [sys.executable, "-m", "fl_aver.federation.deployment.loopback_client"],
            stdin=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "no_proxy": "*"},
            start_new_session=True,  # Ctrl-C is for this process, which then ends the others.
        )
        assert self._process.stdin is not None
        with suppress(BrokenPipeError):
            self._process.stdin.write(self._brief)
            self._process.stdin.flush()

    def stop(self) -> None:
        if self._process:
            self._process.kill()
            self._process.communicate()
            self._process = None


class LoopbackGrid(LinkGrid):
    """No client drops out, however busy the machine is, so results are those of any other runtime."""

    def __init__(self, mailboxes: Mailboxes, workers: Mapping[str, _Worker]) -> None:
        super().__init__(mailboxes)
        self._workers = workers
        self._supervise()

    def get_node_ids(self) -> list[int]:
        return [node.node_id for node in self._mailboxes.members()]

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        self._supervise()
        return super().push_messages(messages)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        self._supervise()
        replies = super().pull_messages(message_ids)
        for reply in replies:
            if reply.has_error():
                raise UserError(reply.error.reason)
        return replies

    def _supervise(self) -> None:
        for node in self._mailboxes.members():
            self._workers[node.name].keep_alive()
            self._mailboxes.acknowledge_node_heartbeat(node.node_id, HEARTBEAT_SECONDS)


@contextmanager
def loopback_grid(clients: Sequence[Client]) -> Iterator[LoopbackGrid]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fl-aver-loopback-")))
        listener = stack.enter_context(listen("127.0.0.1", 0))
        federation = Federation.create(folder, f"127.0.0.1:{listener.getsockname()[1]}")
        mailboxes = stack.enter_context(superlink(federation, listener))
        workers = {}
        for number, client in enumerate(clients):
            invitation = federation.invite(f"client-{number}")
            workers[invitation.site] = _Worker(invitation, client)
            stack.callback(workers[invitation.site].stop)
        yield LoopbackGrid(mailboxes, workers)
