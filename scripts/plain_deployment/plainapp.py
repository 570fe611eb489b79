"""FedAvg over the 24 MB audio network. Clients do not train, so a round is all overhead."""

import json
import time
from pathlib import Path

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from fl_aver.models.audio_cnn import AudioCnnNetwork

client = ClientApp()
server = ServerApp()


@client.train()
def train(message: Message, _context: Context) -> Message:
    network = AudioCnnNetwork(6)
    network.load_state_dict(message.content.array_records["arrays"].to_torch_state_dict())
    with torch.no_grad():
        # Flower does not send an array that the other side holds already, and real training changes every one.
        for parameter in network.parameters():
            parameter += 1e-3 * torch.rand(())
    reply = {"arrays": ArrayRecord(network.state_dict()), "metrics": MetricRecord({"num-examples": 1})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def main(grid: Grid, context: Context) -> None:
    clients = int(context.run_config["clients"])
    ends: list[float] = []
    strategy = FedAvg(
        fraction_evaluate=0,
        min_train_nodes=clients,
        min_available_nodes=clients,
        train_metrics_aggr_fn=lambda replies, _key: MetricRecord({"replies": len(replies)}),
    )
    result = strategy.start(
        grid,
        ArrayRecord(AudioCnnNetwork(6).state_dict()),
        num_rounds=int(context.run_config["rounds"]),
        evaluate_fn=lambda _round, _arrays: ends.append(time.monotonic()),
    )
    replies = [metrics["replies"] for metrics in result.train_metrics_clientapp.values()]
    Path(str(context.run_config["result"])).write_text(json.dumps({"ends": ends, "replies": replies}))
