"""A client's side of Flower's SecAgg+, with the checks that Flower leaves to the server."""

from typing import Any, cast

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MessageType, RecordDict
from flwr.client.mod import secaggplus_mod
from flwr.common import Code, FitRes, Status, bytes_to_ndarray, ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import RECORD_KEY_CONFIGS, RECORD_KEY_STATE, Key, Stage
from flwr.compat.common.recorddict_compat import fitres_to_recorddict

from fl_aver.federation.flower.records import pack
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.protection.fixed_point import BASE, format_for
from fl_aver.federation.protection.masks import replace_flowers_generator
from fl_aver.federation.protection.secure import FEWEST_CLIENTS, MOST_CLIENTS
from fl_aver.federation.request import Request
from fl_aver.hashing import digest

# With these, Flower's clipping, quantisation and weighting leave every digit as it is.
RANGES = {Key.CLIPPING_RANGE: BASE / 2, Key.TARGET_RANGE: BASE, Key.MOD_RANGE: 2**32, Key.MAX_WEIGHT: 1.0}
NO_KEYS = "It has no keys for this sum. It may have been restarted."
_QUESTION = "masked question"

# The server's side imports this module too.
replace_flowers_generator()


def fit_result(vector: np.ndarray | None = None) -> RecordDict:
    """The form in which Flower's protocol takes a term. Every term has the weight 1."""
    parameters = ndarrays_to_parameters([] if vector is None else [vector])
    return fitres_to_recorddict(FitRes(Status(Code.OK, ""), parameters, 1, {}), keep_input=False)


def masked_answer(request: Request, message: Message, context: Context) -> RecordDict:
    asked = message.content.config_records[RECORD_KEY_CONFIGS].copy()
    stage, seat = asked[Key.STAGE], int(request.fields["seat"])
    kind, question = request.fields["kind"], request.question
    # A training's stages sum the same features, so two of them can be subtracted like two answers to one question.
    topic = digest(request.job.training.joint_key) if kind == "statistics" else question
    fields: dict[str, Any] = {}
    if stage == Stage.SETUP:
        _check_terms(asked)
        context.state[_QUESTION] = ConfigRecord({"digest": question})
        fields["fellows"] = request.ledger.fellows(kind, topic)
    elif _QUESTION not in context.state or context.state[_QUESTION]["digest"] != question:
        raise Withheld(NO_KEYS)
    elif stage == Stage.UNMASK:
        active, dead = (cast(list[int], asked[key]) for key in (Key.ACTIVE_NODE_ID_LIST, Key.DEAD_NODE_ID_LIST))
        if seat not in active or len({*active, *dead}) < len(active) + len(dead):
            raise Withheld("It was asked for shares that would unmask a single client.")
        request.ledger.bind(kind, topic, active)

    def term(inner: Message, _context: Context) -> Message:
        # Flower refuses to unmask a sum with fewer terms than this.
        summands = cast(int, context.state.config_records[RECORD_KEY_STATE]["threshold"])
        tensors = request.job.privacy.contribution(request, summands)
        fields["layout"] = {name: array.shape for name, array in tensors.items()}
        return Message(fit_result(format_for(kind).encode(tensors)), reply_to=inner)

    # Seats stand in for node ids, which may change when a federation is restarted.
    inner = Message(RecordDict({RECORD_KEY_CONFIGS: asked}), seat, MessageType.TRAIN)
    answer = secaggplus_mod(inner, context, term).content.config_records[RECORD_KEY_CONFIGS]
    # Flower holds these 32-bit numbers in 64.
    masked = cast(list[bytes], answer.pop(Key.MASKED_PARAMETERS, []))
    content = pack(fields, {str(i): bytes_to_ndarray(part).astype(np.uint32) for i, part in enumerate(masked)})
    content[RECORD_KEY_CONFIGS] = answer
    return content


def _check_terms(asked: Any) -> None:
    clients, threshold = asked[Key.SAMPLE_NUMBER], asked[Key.THRESHOLD]
    if not (FEWEST_CLIENTS <= clients <= MOST_CLIENTS and clients / 2 < threshold <= clients):
        raise Withheld(f"A sum of {threshold} of {clients} clients would not hide this one.")
    if asked[Key.SHARE_NUMBER] != clients or any(asked[key] != value for key, value in RANGES.items()):
        raise Withheld("Secure aggregation was set up with other ranges than this version of fl-aver uses.")
