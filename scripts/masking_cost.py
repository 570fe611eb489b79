"""What secure aggregation costs: `python -m scripts.masking_cost [--ravdess PATH]`.

It times one sum of made-up statistics over several numbers of clients, in one thread. With RAVDESS it also runs
`experiment=best` on 10 clients over the real transport, with and without masks, from cached features.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from flwr.app import Message

from fl_aver.branches.audio_cnn import AudioCnn
from fl_aver.federation.config import Federation
from fl_aver.federation.flower.records import assume_identity, tensors_of
from fl_aver.federation.job import Job
from fl_aver.federation.link import Link, Member, Question
from fl_aver.federation.protection.masking_server import MaskedSum
from fl_aver.federation.protection.secure import SecureAggregation
from fl_aver.federation.protection.summands import CONTRIBUTE
from fl_aver.federation.simulation.inprocess import InProcessGrid
from fl_aver.federation.strategies.strategy import Strategy
from fl_aver.results.folder import read_run
from fl_aver.tensors import Tensors
from fl_aver.training.client import Client
from fl_aver.training.client_state import Workspace
from fl_aver.training.plan import Step, Training

# About as many as the audio head of experiment=best sends.
NUMBERS = 1_000_000


class MadeUp(Client):
    def measure(self, training: Training, step: Step, shared: Tensors) -> Tensors:
        return {"products": np.full(NUMBERS, 0.5, np.float32)}


class Metered(InProcessGrid):
    """Keeps the clients' time apart from the server's."""

    seconds, received = 0.0, 0

    def send_and_receive(self, messages: Iterable[Message], *, timeout: float | None = None) -> Iterator[Message]:
        for message in messages:
            start = time.process_time()
            reply = self._answer(message)
            self.seconds += time.process_time() - start
            self.received += sum(array.nbytes for array in tensors_of(reply).values())
            yield reply


def one_sum(count: int, folder: Path) -> str:
    grid = Metered([MadeUp(str(number), {}, Workspace(folder, "cpu")) for number in range(count)])
    sizes = {"seed": 0, "fold": 0, "rounds": 1, "local_epochs": 1, "threads": 1}
    training = Training(name="audio", branch=AudioCnn(), classes=("a", "b"), joint_key=f"{count:032x}", **sizes)
    job = Job(training=training, joint=True, federation=Federation(), strategy=Strategy(), privacy=SecureAggregation())
    members = [Member(node, client.name) for node, client in grid.clients.items()]
    question = Question(CONTRIBUTE, {"kind": "statistics", "step": {"number": 1}})
    threshold, start = job.privacy.fewest(count, job.federation.quorum), time.process_time()
    found = MaskedSum(Link(grid, job, members), question, count, threshold, hides_weight=False).run(members)
    server = time.process_time() - start - grid.seconds
    if (found.reply.tensors["products"] != count / 2).any():
        sys.exit("The sum is wrong.")
    return f"| {count} | {server:.2f} | {grid.seconds / count:.2f} | {grid.received / count / 1e6:.2f} |"


class Cost(NamedTuple):
    seconds: float
    # Of the server and all clients.
    cpu_seconds: float
    megabytes_each: float


def study(ravdess: Path, folder: Path, privacy: str) -> Cost:
    for stale in ("cache/trainings", "run"):
        shutil.rmtree(folder / stale, ignore_errors=True)
    settings = "experiment=best", "dataset=ravdess", "federation.clients=10", "runtime=loopback", f"privacy={privacy}"
    places = f"dataset.root={ravdess}", f"cache_dir={folder}/cache", f"output_dir={folder}/run"
    command = [sys.executable, "-m", "fl_aver.simulate", *settings, *places, "arms=[local,federated]"]
    before = os.times()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    _, _, user, system, seconds = np.subtract(os.times(), before)
    return Cost(seconds, user + system, read_run(folder / "run").rounds["bytes_sent"].sum() / 10 / 1e6)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clients", type=int, nargs="*", default=[10, 30, 100])
    parser.add_argument("--ravdess", type=Path)
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--features", type=Path, help="a cache_dir whose features to use")
    options = parser.parse_args()
    assume_identity()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print("| Clients | Server, CPU seconds | Each client, CPU seconds | Each client sends, MB |")
        for count in options.clients:
            print(one_sum(count, folder), flush=True)
        if options.ravdess:
            if options.features:
                shutil.copytree(options.features / "features", folder / "cache/features")
            study(options.ravdess, folder, "none")  # Fills the feature cache.
            for _ in range(options.repeats):
                plain, masked = (study(options.ravdess, folder, privacy) for privacy in ("none", "secagg"))
                for field, one, other in zip(Cost._fields, plain, masked, strict=True):
                    print(f"{field}: {one:.1f} open, {other:.1f} masked, {other / one:.2f}x", flush=True)


if __name__ == "__main__":
    main()
