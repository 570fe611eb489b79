"""Runs a client's round of training inside Flower's client mods, which see it as in any Flower app."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np
from flwr.app import ConfigRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from fl_aver.federation.flower.lookup import find_mod
from fl_aver.federation.flower.records import from_record, to_stock_record
from fl_aver.federation.privacy import Withheld
from fl_aver.federation.strategies.sides import ClientRound
from fl_aver.federation.updates import Update

_EXAMPLES = "num-examples"


def inside_mods(
    names: Sequence[str], train: Callable[[ClientRound], Update], client: ClientRound, context: Context
) -> Update:
    """Mods get and give the parameters' values. Buffers and a strategy's extra tensors pass them by."""
    app, before, made = ClientApp(mods=[find_mod(name) for name in names]), client.parameters, []

    @app.train()
    def _(message: Message, _context: Context) -> Message:
        client.shared = client.shared | from_record(message.content.array_records["arrays"])
        client.config = dict(message.content.config_records["config"])
        made.append(update := train(client))
        arrays = to_stock_record({name: client.shared[name] + update.change[name] for name in before})
        metrics = MetricRecord({**update.metrics, _EXAMPLES: update.examples})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    config = ConfigRecord({"server-round": client.step.round, **client.config})
    reply = app(
        Message(RecordDict({"arrays": to_stock_record(before), "config": config}), context.node_id, "train"), context
    )
    if reply.has_error() or not made:
        raise Withheld(f"A client mod stopped the training: {reply.error.reason if reply.has_error() else 'no cause'}")
    after = from_record(reply.content.array_records["arrays"])
    change = {name: np.asarray(after[name] - array, array.dtype) for name, array in before.items()}
    metrics = cast(dict[str, float], dict(reply.content.metric_records["metrics"]))
    examples = int(metrics.pop(_EXAMPLES))
    return made[-1]._replace(change=made[-1].change | change, examples=examples, metrics=metrics)
