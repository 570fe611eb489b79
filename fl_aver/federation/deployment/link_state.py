"""The SuperLink's mailboxes, adapted to sites that work on one message at a time."""

import threading
from collections.abc import Collection, Iterable

from flwr.app import Error, Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, ErrorCode, Status
from flwr.proto.message_pb2 import ObjectTree
from flwr.proto.node_pb2 import NodeInfo
from flwr.server.superlink.linkstate import InMemoryLinkState
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.inflatable.inflatable_object import get_object_id
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.run import RunStatus
from flwr.superlink.federation import NoOpFederationManager

from fl_aver.federation.deployment.federation import Federation
from fl_aver.federation.deployment.wire import HEARTBEAT_SECONDS, POLL_SECONDS


class Mailboxes(InMemoryLinkState):
    """Holds one run, which has no app bundle. A message travels whole, in one request, and not as a tree of objects."""

    def __init__(self, federation: Federation) -> None:
        super().__init__(NoOpFederationManager(), InMemoryObjectStore())
        self.run_id = self.create_run(None, None, None, {}, NOOP_FEDERATION_ID, None, None, TaskType.SERVER_APP)
        # Take `lock` itself, not this: Ctrl-C can strike inside a Condition's `with` and leave it locked.
        self.changed = threading.Condition(self.lock)
        # Apart from `changed`, or every reply would wake every idle site's poll.
        self._posted = threading.Condition(self.lock)
        self._federation = federation
        self._closed = False

    def members(self) -> list[NodeInfo]:
        """A node for each site that is invited and not revoked at this moment, whether it is connected or not."""
        with self.lock:
            sites = self._federation.sites()
            for key, node_id in list(self.node_public_key_to_node_id.items()):
                if key not in sites.values():
                    self.delete_node(NOOP_FLWR_AID, node_id)
                    del self.node_public_key_to_node_id[key]
            for name, key in sites.items():
                if key not in self.node_public_key_to_node_id:
                    self.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, HEARTBEAT_SECONDS, name=name)
            return [self.nodes[self.node_public_key_to_node_id[key]] for key in sites.values()]

    def member(self, key: bytes) -> NodeInfo | None:
        """The one of `members` that has this key. For a known key it reads one file, however many sites there are."""
        with self.lock:
            node = self.nodes.get(self.node_public_key_to_node_id.get(key, 0))
            if node and self._federation.key_of(node.name) == key:
                return node
            return next((node for node in self.members() if node.public_key == key), None)

    def online(self) -> set[int]:
        return self.get_nodes(self.run_id)

    def post(self, messages: Iterable[Message]) -> None:
        """Leaves the messages for those of their sites that are connected."""
        with self.lock:
            online = self.online()
            for message in messages:
                if message.metadata.dst_node_id in online and self.store_message_ins(message):
                    self.object_store.preregister(self.run_id, ObjectTree(object_id=message.metadata.message_id))
            self._posted.notify_all()

    def replies_to(self, messages: Iterable[Message]) -> list[Message]:
        """Each site's reply, or an error if the site has gone. There is none from a site that is at work."""
        replies = []
        with self.lock:
            online = self.online()
            for message in messages:
                message_id = message.metadata.message_id
                if reply_id := self.message_ins_id_to_message_res_id.get(message_id):
                    replies.append(self.message_res_store[reply_id])
                elif message_id not in self.message_ins_store or message.metadata.dst_node_id not in online:
                    replies.append(Message(Error(ErrorCode.NODE_UNAVAILABLE, "it is not connected"), reply_to=message))
        return replies

    def wait_for_replies(self, message_ids: Collection[str], seconds: float) -> None:
        with self.lock:
            self.changed.wait_for(lambda: all(i in self.message_ins_id_to_message_res_id for i in message_ids), seconds)

    def close(self) -> None:
        """Releases the polls that are being held open."""
        with self.lock:
            self._closed = True
            self._posted.notify_all()

    def activate_node(self, node_id: int, heartbeat_interval: float) -> bool:
        # Flower would keep a restarted site out until its old self had timed out.
        with self.lock:
            self.changed.notify_all()
            return self.acknowledge_node_heartbeat(node_id, heartbeat_interval)

    def get_message_ins(self, node_id: int, limit: int | None, *, run_id: int | None = None) -> list[Message]:
        # A site polls only when it is idle. So what it has not answered was lost, to a restart or a broken link,
        # and is sent again.
        def unanswered() -> list[Message]:
            if self.nodes[node_id].public_key not in self.node_public_key_to_node_id:
                return []
            return [
                message
                for message_id, message in self.message_ins_store.items()
                if message.metadata.dst_node_id == node_id and message_id not in self.message_ins_id_to_message_res_id
            ]

        with self.lock:
            self._posted.wait_for(lambda: self._closed or unanswered(), POLL_SECONDS)
            return unanswered()[:limit]

    def store_message_and_object_tree(
        self, message: Message, object_tree: ObjectTree, session_id: str
    ) -> tuple[bool, list[str]]:
        # Flower would also take an instruction here, which would let one site command another.
        with self.lock:
            self.delete_sessions_in_run(self.run_id)
            message.metadata.__dict__["_message_id"] = get_object_id(message.metadata.reply_to_message_id.encode())
            awaited = message.metadata.reply_to_message_id in self.message_ins_store
            stored = awaited and self.store_message_res(message) is not None
            self.changed.notify_all()
            return stored, []

    def delete_messages(self, message_ins_ids: set[str]) -> None:
        super().delete_messages(message_ins_ids)
        for message_id in message_ins_ids:
            self.object_store.delete(message_id)

    def get_run_status(self, run_ids: set[int]) -> dict[int, RunStatus]:
        # The run lives exactly as long as this process, so it needs no heartbeat of its own.
        return {
            run_id: RunStatus(Status.RUNNING if run_id == self.run_id else Status.PENDING, "", "") for run_id in run_ids
        }
