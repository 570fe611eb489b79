"""The networks and the training loop as PyTorch's tutorials write them. Run alone, it is FedAvg in a plain loop.

On a CPU they follow PyTorch's tuning guide too: channels-last maps, bfloat16 where it is native, and fused Adam.
"""

import copy
import sys
from collections.abc import Iterable
from contextlib import nullcontext
from time import perf_counter

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from fl_aver.models.audio_cnn import AudioCnnNetwork
from fl_aver.processor import offers_bfloat16
from scripts.benchmarking.job import Job


class Scale(nn.Module):
    def forward(self, windows: Tensor) -> Tensor:
        return (windows.unsqueeze(1) - 96) / 64


def audio_cnn(classes: int) -> nn.Sequential:
    def conv(inputs: int, outputs: int, kernel: int, padding: tuple[int, int, int, int]) -> list[nn.Module]:
        return [nn.ZeroPad2d(padding), nn.Conv2d(inputs, outputs, kernel, stride=2), nn.ReLU(inplace=True)]

    return nn.Sequential(
        Scale(),
        # Pooling before the ReLU gives the same for less work.
        *conv(1, 64, 7, (2, 3, 2, 3))[:-1],
        nn.MaxPool2d(2, ceil_mode=True),
        nn.ReLU(inplace=True),
        *conv(64, 128, 7, (3, 3, 2, 3)),
        nn.AvgPool2d(2),
        *conv(128, 256, 3, (1, 1, 0, 1)),
        nn.AvgPool2d(2),
        *conv(256, 512, 3, (1, 1, 0, 1)),
        nn.Flatten(),
        nn.Linear(1024, 4096),
        nn.ReLU(inplace=True),
        nn.Dropout(0.5),
        nn.Linear(4096, classes),
    )


def video_head(classes: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), nn.Linear(7 * 7 * 1280, classes))


def small(classes: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, classes))


NETWORKS = {"audio_cnn": audio_cnn, "video_head": video_head, "small": small}


def new_network(job: Job, modality: str = "audio") -> nn.Module:
    if job.our_layers:
        return AudioCnnNetwork(job.classes).to(job.device)
    network = NETWORKS[job.branches[modality]["network"]](job.classes)
    for name, parameter in network.named_parameters():
        (nn.init.zeros_ if name.endswith("bias") else nn.init.xavier_uniform_)(parameter)
    layout = torch.channels_last if job.device == "cpu" else torch.contiguous_format
    return network.to(job.device).to(memory_format=layout)


def new_optimizer(job: Job, parameters: Iterable[Tensor], lr: float, modality: str = "audio") -> torch.optim.Optimizer:
    if job.branches[modality]["optimizer"] == "sgd":
        return torch.optim.SGD(parameters, lr)
    return torch.optim.Adam(parameters, lr, fused=job.device == "cpu" or None)


def training_loss(job: Job, network: nn.Module, windows: Tensor, labels: Tensor, modality: str = "audio") -> Tensor:
    # Only the audio network gains from bfloat16, and fl-aver's own turns it on by itself.
    gains = job.branches[modality]["network"] == "audio_cnn" and not job.our_layers
    with torch.autocast("cpu", torch.bfloat16) if gains and offers_bfloat16() else nullcontext():
        return nn.functional.cross_entropy(network(windows.to(job.device).float()), labels.to(job.device))


def loader(job: Job, client: int | None, modality: str = "audio") -> DataLoader:
    windows, labels, _ = job.load(modality, "train", client)
    data = TensorDataset(torch.from_numpy(windows), torch.from_numpy(labels))
    return DataLoader(data, job.branches[modality]["batch_size"], shuffle=True)


def train(job: Job, network: nn.Module, batches: DataLoader, modality: str = "audio") -> float:
    """One epoch with a new optimiser. Returns the mean loss."""
    optimizer = new_optimizer(job, network.parameters(), job.branches[modality]["lr"], modality)
    network.train()
    total = 0.0
    for windows, labels in batches:
        optimizer.zero_grad()
        loss = training_loss(job, network, windows, labels, modality)
        loss.backward()
        optimizer.step()
        total += loss.item()
    return total / len(batches)


def federated_round(job: Job, network: nn.Module, loaders: list[DataLoader]) -> None:
    sizes, states = np.array([len(batches.dataset) for batches in loaders]), []
    for batches in loaders:
        local = copy.deepcopy(network)
        train(job, local, batches)
        states.append(local.state_dict())
    shares = list(zip(states, sizes / sizes.sum(), strict=True))
    network.load_state_dict({name: sum(state[name] * share for state, share in shares) for name in states[0]})


@torch.no_grad()
def predict(job: Job, network: nn.Module, client: int | None, modality: str = "audio") -> tuple[np.ndarray, ...]:
    """The mean probabilities and the label of each test utterance."""
    windows, labels, utterances = job.load(modality, "test", client)
    network.eval()
    batches = torch.from_numpy(windows).split(32)
    probabilities = torch.cat([network(batch.to(job.device).float()).softmax(1) for batch in batches]).cpu().numpy()
    _, starts, counts = np.unique(utterances, return_index=True, return_counts=True)
    return np.add.reduceat(probabilities, starts) / counts[:, None], labels[starts]


def report(probabilities: np.ndarray, labels: np.ndarray) -> None:
    print(f"accuracy {np.mean(probabilities.argmax(1) == labels)}")


def main(job: Job) -> None:
    start = perf_counter()
    torch.manual_seed(0)
    network = new_network(job)
    loaders = [loader(job, client) for client in range(job.clients)]
    for _ in range(job.rounds):
        federated_round(job, network, loaders)
    report(*predict(job, network, None))
    print(f"working {perf_counter() - start}")


if __name__ == "__main__":
    main(Job.read(sys.argv[1]))
