"""A Flower grid whose clients run as Ray tasks. Only the driver's cache lasts from one message to the next."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import ray
from flwr.app import Context, Message

from fl_aver.features.cache import FeatureCache
from fl_aver.features.front_end import FrontEnd
from fl_aver.federation.client_app import client_app, job_and_fields
from fl_aver.federation.cluster.belongings import Files, belongings, read_files, remove_files, write_files
from fl_aver.federation.cluster.tasks import Cluster
from fl_aver.federation.flower.records import assume_identity, text_of
from fl_aver.federation.simulation.inprocess import InProcessGrid
from fl_aver.tensors import DamagedFile
from fl_aver.training.client import Client
from fl_aver.training.derived import lineage
from fl_aver.training.plan import Training


class _Answer(NamedTuple):
    reply: Message
    context: Context
    written: Files
    removed: set[Path]


class RayGrid(InProcessGrid):
    def __init__(self, cluster: Cluster, clients: Sequence[Client]) -> None:
        super().__init__(clients)
        self._cluster, self._cache_dir = cluster, clients[0].workspace.cache_dir
        self._stored = {node: ray.put(client) for node, client in self.clients.items()}
        self._features: dict[tuple[int, FrontEnd], ray.ObjectRef] = {}

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        for answer in self._cluster.map(_answer, map(self._arguments, messages)):
            write_files(self._cache_dir, answer.written)
            remove_files(self._cache_dir, answer.removed)
            self.contexts[answer.context.node_id] = answer.context
            yield answer.reply

    def _arguments(self, message: Message) -> tuple[Any, ...]:
        node, training = message.metadata.dst_node_id, job_and_fields(text_of(message))[0].training
        client = self.clients[node]
        # A full cache drops the trainings whose folders were touched longest ago.
        with suppress(FileNotFoundError):
            os.utime(client.store(training).folder)
        features = [self._features_of(node, each) for each in lineage(training) if not each.sources]
        return self._stored[node], message, self.contexts[node], belongings(client, training), *features

    def _features_of(self, node: int, training: Training) -> ray.ObjectRef:
        """They are stored once, and Ray keeps a copy on each node that has used them."""
        client, key = self.clients[node], (node, training.branch.front_end())
        if key not in self._features:
            utterances = (utterance for holding in client.holdings.values() for utterance in holding.utterances)
            self._features[key] = ray.put(client.features(training).excerpt(utterances))
        return self._features[key]


@dataclass(frozen=True)
class _Visitor(Client):
    """A client on a node, with the features that came with it."""

    brought: Mapping[FrontEnd, FeatureCache] = field(default_factory=dict)

    def features(self, training: Training) -> FeatureCache:
        return self.brought[training.branch.front_end()]


def _answer(
    folder: Path, client: Client, message: Message, context: Context, before: Files, *features: FeatureCache
) -> _Answer:
    assume_identity()
    workspace, brought = replace(client.workspace, cache_dir=folder), {each.front_end: each for each in features}
    visitor = _Visitor(client.name, client.holdings, workspace, client.update_scale, brought)
    write_files(folder, before)
    try:
        reply = client_app(lambda _: visitor)(message, context)
    except DamagedFile as damage:
        raise DamagedFile(client.workspace.cache_dir / damage.path.relative_to(folder)) from damage
    after = read_files(folder, folder.iterdir())
    written = {path: data for path, data in after.items() if path not in before or before[path] != data}
    return _Answer(reply, context, written, before.keys() - after.keys())
