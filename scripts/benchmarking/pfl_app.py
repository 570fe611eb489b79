"""The job in pfl, as its PyTorch tutorial sets one up. Under `torchrun` the clients are shared between processes."""

import asyncio
import sys
from functools import partial

import numpy as np
import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.aggregate.weighting import WeightByDatapoints
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.data import FederatedDataset
from pfl.data.dataset import Dataset
from pfl.data.sampling import get_user_sampler
from pfl.hyperparam import NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel
from torch import Tensor, nn

from scripts.benchmarking import plain
from scripts.benchmarking.job import Job


class Trainable(nn.Module):
    def __init__(self, job: Job, network: nn.Module) -> None:
        super().__init__()
        self.job, self.network = job, network

    def loss(self, windows: Tensor, labels: Tensor) -> Tensor:
        return plain.training_loss(self.job, self.network, windows, labels.long())

    def metrics(self, *_batch: Tensor) -> dict:
        return {}


class TrainOnly(PyTorchModel):
    def evaluate(self, *_args: object) -> Metrics:
        """pfl scores the training data twice in the first round, which is work that the others do not do."""
        return Metrics()


def main(job: Job) -> None:
    # pfl expects the event loop that Python made by itself before 3.14.
    asyncio.set_event_loop(asyncio.new_event_loop())
    torch.manual_seed(0)
    np.random.seed(0)
    branch, network = job.branches["audio"], plain.new_network(job)
    model = TrainOnly(
        Trainable(job, network), partial(plain.new_optimizer, job), torch.optim.SGD(network.parameters(), 1)
    )
    held = {}

    def dataset(client: int) -> Dataset:
        if client not in held:
            held[client] = [torch.from_numpy(array) for array in job.load("audio", "train", client)[:2]]
        order = torch.randperm(len(held[client][0]))
        return Dataset([tensor[order] for tensor in held[client]])

    # Neighbouring clients hold the same emotion, and this sampler takes them in turn.
    shuffled = np.random.default_rng(0).permutation(job.clients).tolist()
    clients = FederatedDataset(dataset, get_user_sampler("minimize_reuse", shuffled))
    FederatedAveraging().run(
        NNAlgorithmParams(job.rounds, job.rounds, round(job.fraction * job.clients), None),
        SimulatedBackend(clients, None, [WeightByDatapoints()]),
        model,
        NNTrainHyperParams(local_num_epochs=1, local_learning_rate=branch["lr"], local_batch_size=branch["batch_size"]),
        send_metrics_to_platform=False,
    )
    if not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0:
        plain.report(*plain.predict(job, network, None))
    if torch.distributed.is_initialized():
        # A process that leaves with its group still open may abort.
        torch.distributed.barrier()
        torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Job.read(sys.argv[1]))
