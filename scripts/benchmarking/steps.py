"""The clients' training alone, once warm: no start-up, server or checkpoint.

Arguments: a job's folder, and who runs it.
"""

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter

from fl_aver.branches.audio_cnn import AudioCnn
from fl_aver.corpus.utterance import Utterance
from fl_aver.federation.simulation.threads import Threads, calls_at_once
from fl_aver.training.examples import Examples
from fl_aver.training.loop import Learner
from scripts.benchmarking import plain
from scripts.benchmarking.job import Job


def ours(job: Job) -> Callable[[int], object]:
    classes, lanes = [str(label) for label in range(job.classes)], Threads()
    branch = AudioCnn(**{key: value for key, value in job.branches["audio"].items() if key != "network"})
    clients = []
    for client in range(job.clients):
        windows, labels, _ = job.load("audio", "train", client)
        windows.flags.writeable = False
        examples = Examples(
            [Utterance(id="", speaker="", emotion=str(n)) for n in labels], list(windows[:, None]), classes
        )
        clients.append(partial(Learner(branch, job.classes, 0, 1, job.device).descend, {}, examples, seed=client))
    at_once = calls_at_once(job.clients, 1, job.device)
    return lambda epochs: list(lanes.run([partial(descend, epochs) for descend in clients], at_once))


def theirs(job: Job) -> Callable[[int], object]:
    clients = [(plain.new_network(job), plain.loader(job, client)) for client in range(job.clients)]
    return lambda epochs: [plain.train(job, *client) for client in clients for _ in range(epochs)]


if __name__ == "__main__":
    job = Job.read(sys.argv[1])
    train = {"fl-aver": ours, "plain": theirs}[sys.argv[2]](job)
    train(1)
    start = perf_counter()
    train(job.rounds)
    print(f"working {perf_counter() - start}")
