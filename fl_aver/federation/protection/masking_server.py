"""The server's side of Flower's SecAgg+. Flower runs the protocol; this carries its messages and checks the replies."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.common import FitIns, FitRes, ndarray_to_bytes, parameters_to_ndarrays
from flwr.common.constant import ErrorCode
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, Key, Stage
from flwr.server import LegacyContext
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD
from flwr.server.workflow.constant import Key as WorkflowKey
from flwr.server.workflow.secure_aggregation.secaggplus_workflow import SecAggPlusWorkflow, WorkflowState

from fl_aver.federation.flower.records import pack, unpack
from fl_aver.federation.link import Link, Member, NoQuorum
from fl_aver.federation.protection.fixed_point import Layout, format_for
from fl_aver.federation.protection.masking_client import NO_KEYS, RANGES, fit_result
from fl_aver.federation.updates import Refused, checked
from fl_aver.progress import console
from fl_aver.settings import plain
from fl_aver.tensors import Tensors

CONTRIBUTE = "train.contribute"

# Flower logs a few lines for every sum, and a missing quorum without its cause.
_UNWANTED = ("configure_fit", "aggregate_fit", "Insufficient available nodes", "Not enough shares")
logging.getLogger("flwr").addFilter(lambda record: not record.getMessage().startswith(_UNWANTED))


class Sum(NamedTuple):
    tensors: Tensors
    members: list[Member]
    bytes_each: int


@dataclass
class MaskedSum:
    """One attempt at a sum over `members`, of whom `absent` are not asked. It needs `threshold` terms.

    Flower's workflow talks to a grid and a strategy. This object is both.
    """

    link: Link
    members: Sequence[Member]
    absent: Sequence[Member]
    threshold: int
    fields: Mapping[str, Any]
    tensors: Tensors
    # None if only the clients know it.
    layout: Layout | None

    _problems: dict[int, str] = field(default_factory=dict)
    _unreachable: set[int] = field(default_factory=set)
    _earlier: list[set[int]] = field(default_factory=list)
    _mean: np.ndarray | None = None

    def __post_init__(self) -> None:
        self._seats = {seat: member for seat, member in enumerate(self.link.members, 2) if member in self.members}
        self._format = format_for(self.fields["kind"])

    def run(self) -> Sum:
        workflow = SecAggPlusWorkflow(
            num_shares=1.0,
            reconstruction_threshold=self.threshold / len(self.members),
            max_weight=RANGES[Key.MAX_WEIGHT],
            clipping_range=RANGES[Key.CLIPPING_RANGE],
            quantization_range=int(RANGES[Key.TARGET_RANGE]),
            modulus_range=int(RANGES[Key.MOD_RANGE]),
        )
        records = RecordDict({MAIN_PARAMS_RECORD: ArrayRecord()})
        records[MAIN_CONFIGS_RECORD] = ConfigRecord({WorkflowKey.CURRENT_ROUND: 1})
        me: Any = self
        context, state = LegacyContext(Context(1, 1, {}, records, {}), strategy=me), WorkflowState()
        self._require(workflow.setup_stage(me, context, state))
        self._keep_to_earlier_clients(state)
        self._require(workflow.share_keys_stage(me, context, state))
        # Flower would ask for the keys of clients that left before they shared any, and then fail.
        state.sampled_node_ids = set(state.active_node_ids)
        state.nid_to_neighbours = {seat: set(state.active_node_ids) for seat in state.active_node_ids}
        self._require(workflow.collect_masked_vectors_stage(me, context, state))
        self._keep_to_earlier_clients(state)
        summed = [self._seats[seat] for seat in sorted(state.active_node_ids)]
        self._require(workflow.unmask_stage(me, context, state))
        assert self._mean is not None and self.layout is not None
        digits = np.rint(self._mean * len(summed))
        return Sum(self._format.decode(digits, self.layout), summed, 4 * len(digits))

    def _require(self, succeeded: bool) -> None:
        if not succeeded:
            usable = len(self.members) - len(self.absent) - len(self._problems)
            needs = f"{self.threshold} of {len(self.members)} clients"
            raise self._no_quorum(needs, may_recover=usable + len(self._unreachable) >= self.threshold)

    def _keep_to_earlier_clients(self, state: WorkflowState) -> None:
        """Clients unmask no sum that differs by some client's term from one that they have unmasked before."""
        for fellows in self._earlier:
            state.active_node_ids &= fellows
            if missing := fellows - state.active_node_ids:
                needs = "the same clients as the one before it, or the difference would expose one"
                raise self._no_quorum(needs, may_recover=missing <= self._unreachable)

    def _no_quorum(self, needs: str, may_recover: bool) -> NoQuorum:
        return NoQuorum(
            f"No quorum for {self.link.job.training.name}: a masked sum needs {needs} "
            f"({'; '.join(list(self._problems.values())[:3])}). Finished rounds are kept.",
            may_recover,
        )

    def configure_fit(self, _round: int, parameters: Any, _clients: Any) -> list[tuple[Any, FitIns]]:
        return [(SimpleNamespace(node_id=seat), FitIns(parameters, {})) for seat in self._seats]

    def aggregate_fit(self, _round: int, results: list[tuple[Any, FitRes]], _failures: Any) -> tuple[None, dict]:
        (self._mean,) = parameters_to_ndarrays(results[0][1].parameters)
        return None, {}

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> list[Message]:
        asked = {message.metadata.dst_node_id: message for message in messages}
        seats = [seat for seat in sorted(asked) if self._seats[seat] not in self.absent]
        outgoing = [self._wrapped(seat, asked[seat]) for seat in seats]
        replies = self.link.grid.send_and_receive(outgoing, timeout=self.link.job.federation.timeout)
        by_node = {reply.metadata.src_node_id: reply for reply in replies}
        answers = []
        for seat in seats:
            member = self._seats[seat]
            try:
                answers.append(self._unwrapped(asked[seat], by_node.pop(member.node, None)))
            except Refused as reason:
                self._problems[seat] = f"client {member.name}: {reason}"
                console.print(f"Left out {self._problems[seat]}")
        # Flower would combine every share that it gets, in a time that grows with the square of their number.
        return answers[: self.threshold] if _stage(asked[seats[0]]) == Stage.UNMASK else answers

    def _wrapped(self, seat: int, message: Message) -> Message:
        tensors = self.tensors if _stage(message) == Stage.COLLECT_MASKED_VECTORS else {}
        content = pack({"job": plain(self.link.job), **self.fields, "seat": seat}, tensors)
        content[RECORD_KEY_CONFIGS] = message.content[RECORD_KEY_CONFIGS]
        return Message(content, self._seats[seat].node, CONTRIBUTE)

    def _unwrapped(self, question: Message, reply: Message | None) -> Message:
        if reply is None or reply.has_error():
            if reply is None or reply.error.code == ErrorCode.NODE_UNAVAILABLE or reply.error.reason == NO_KEYS:
                self._unreachable.add(question.metadata.dst_node_id)
            raise Refused("it did not answer" if reply is None else str(reply.error.reason))
        stage, content = _stage(question), RecordDict()
        try:
            (fields, tensors), answer = unpack(reply), reply.content.config_records[RECORD_KEY_CONFIGS]
            if stage == Stage.SETUP and fields["fellows"]:
                self._earlier.append(set(fields["fellows"]))
            if stage == Stage.COLLECT_MASKED_VECTORS:
                answer[Key.MASKED_PARAMETERS] = self._masked(fields["layout"], tensors)
                content = fit_result()
            elif answer.keys() != _ANSWERS[stage]:
                raise KeyError(stage)
        except (KeyError, TypeError, ValueError, AttributeError, EOFError) as error:
            raise Refused("its reply is malformed") from error
        content[RECORD_KEY_CONFIGS] = answer
        return Message(content, reply_to=question)

    def _masked(self, layout: Layout, tensors: Tensors) -> list[bytes]:
        layout = {name: tuple(shape) for name, shape in layout.items()}
        if list(layout.items()) != list((self.layout or layout).items()):
            raise Refused("it sent other tensors than the model has")
        lengths = {"0": 1, "1": self._format.length(layout)}
        parts = checked(tensors, like={name: np.broadcast_to(np.uint32(0), size) for name, size in lengths.items()})
        self.layout = layout
        return [ndarray_to_bytes(part) for part in parts.values()]


def _stage(message: Message) -> str:
    return str(message.content.config_records[RECORD_KEY_CONFIGS][Key.STAGE])


_ANSWERS = {
    Stage.SETUP: {Key.PUBLIC_KEY_1, Key.PUBLIC_KEY_2},
    Stage.SHARE_KEYS: {Key.DESTINATION_LIST, Key.CIPHERTEXT_LIST},
    Stage.UNMASK: {Key.NODE_ID_LIST, Key.SHARE_LIST},
}
