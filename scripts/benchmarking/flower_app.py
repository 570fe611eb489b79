"""Flower's PyTorch quickstart on its Ray engine. Arguments: the job's folder, and the CPUs that a client gets."""

import sys

import torch
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg
from flwr.simulation import run_simulation
from torch import nn

from scripts.benchmarking import plain
from scripts.benchmarking.job import Job


def federate(job: Job, cpus: float) -> nn.Module:
    client_app, server_app = ClientApp(), ServerApp()
    torch.manual_seed(0)
    network = plain.new_network(job)

    @client_app.train()
    def train(message: Message, context: Context) -> Message:
        local = plain.new_network(job)
        local.load_state_dict(message.content["arrays"].to_torch_state_dict())
        batches = plain.loader(job, context.node_config["partition-id"])
        metrics = MetricRecord({"loss": plain.train(job, local, batches), "num-examples": len(batches.dataset)})
        return Message(RecordDict({"arrays": ArrayRecord(local.state_dict()), "metrics": metrics}), reply_to=message)

    @server_app.main()
    def serve(grid: Grid, _context: Context) -> None:
        strategy = FedAvg(
            fraction_train=job.fraction,
            fraction_evaluate=0,
            min_train_nodes=round(job.fraction * job.clients),
            min_available_nodes=job.clients,
        )
        result = strategy.start(grid, ArrayRecord(network.state_dict()), num_rounds=job.rounds)
        network.load_state_dict(result.arrays.to_torch_state_dict())

    # Without "local", Ray joins the last cluster that was started on this machine, even one that has gone.
    ray = {"address": "local", "include_dashboard": False}
    resources = {"client_resources": {"num_cpus": cpus, "num_gpus": 0}, "init_args": ray}
    run_simulation(server_app, client_app, job.clients, backend_config=resources)
    return network


if __name__ == "__main__":
    job = Job.read(sys.argv[1])
    plain.report(*plain.predict(job, federate(job, float(sys.argv[2])), None))
