"""Measures a run's export against the run's own model: size, accuracy, speed and memory, on Linux.

    python scripts/edge_benchmark.py RUN [--clips 20] [--repeats 1] [--cores N] [--also FILE...] [--beside PYTHON MODEL]

Accuracy is on the test clips of the seed and fold whose model the run holds. Speed is that of the whole
`fl-aver predict` command, decoding included, on some of those clips, and then on each file given with --also.
--beside also times the fl-aver of another environment, such as an earlier release, on a model of its own.
"""

import argparse
import json
import math
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from fl_aver.corpus.load import load_corpus
from fl_aver.corpus.reader import Corpus
from fl_aver.corpus.utterance import Utterance
from fl_aver.features.media import FileRecording, duration
from fl_aver.inference.bundle import model_folder, read_bundle
from fl_aver.inference.export import export_model
from fl_aver.inference.predictor import load_model
from fl_aver.results.folder import read_run

# A file from --also is given as often as fills this time.
_SECONDS_TIMED = 60
# The peak in getrusage would start from that of the parent process.
PREDICT = """
import atexit, pathlib
from fl_aver.cli import main
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]))
main()
"""


def held_out(folder: Path, scratch: Path) -> tuple[list[Utterance], pd.DataFrame]:
    """The default client's test takes, and the run's own predictions for them. A refitted model has none of those."""
    run, bundle = read_run(folder), read_bundle(model_folder(folder))
    rows = run.predictions[run.predictions["client"] == bundle.default_client]
    for key in ("arm", "seed", "fold"):
        rows = rows[rows[key] == bundle.provenance[key]]
    takes = {take.id: take for take in load_corpus(Corpus.build(run.config["dataset"]), scratch).utterances}
    return [takes[name] for name in rows["utterance"].unique()] or list(takes.values()), rows


def accuracy(model: Path, takes: list[Utterance], own: pd.DataFrame) -> pd.DataFrame:
    predictor = load_model(model)
    answers = {take.id: predictor.predict(FileRecording.of(take)) for take in takes}
    table = {}
    for branch, rows in own.groupby("branch", observed=True):
        if branch not in ("fused", *predictor.modalities):
            continue
        chosen = [answers[name] for name in rows["utterance"]]
        named = [answer.probabilities if branch == "fused" else answer.branches.get(branch, {}) for answer in chosen]
        found = np.array([max(row, key=row.__getitem__, default="") for row in named])
        expected = np.array(predictor.classes)[rows.filter(like="p_").to_numpy().argmax(axis=1)]
        table[branch] = {
            "clips": len(rows),
            "trained %": 100 * np.mean(expected == rows["label"]),
            "int8 %": 100 * np.mean(found == rows["label"]),
            "same answer %": 100 * np.mean(found == expected),
        }
    return pd.DataFrame(table).T


class Command(NamedTuple):
    python: str
    model: Path

    def timed(self, files: list[Path]) -> tuple[float, float, float]:
        """The seconds by the clock, the seconds of CPU time, and the peak memory in MB."""
        paths = [str(path.absolute()) for path in (self.model, *files)]
        start, before = perf_counter(), os.times()
        done = subprocess.run([self.python, "-c", PREDICT, "predict", "--json", *paths], capture_output=True, text=True)
        seconds, after = perf_counter() - start, os.times()
        *answers, peak = done.stdout.splitlines() or [""]
        if done.returncode or not all(json.loads(line)["emotion"] for line in answers):
            sys.exit(f"Some files got no answer from {self.model}.\n{done.stderr}")
        used = after.children_user + after.children_system - before.children_user - before.children_system
        return seconds, used, int(peak) * 1024 / 1e6

    def figures(self, files: list[Path]) -> dict[str, float]:
        """Answers come several at a time, so a further file's cost is told from two whole commands."""
        (one, one_cpu, _), (whole, cpu, peak) = self.timed(files[:1]), self.timed(files)
        return {
            "one file s": one,
            "all files s": whole,
            "ms a further file": 1000 * (whole - one) / (len(files) - 1),
            "its CPU ms": 1000 * (cpu - one_cpu) / (len(files) - 1),
            "x real time": sum(map(duration, files[1:])) / (whole - one),
            "peak MB": peak,
        }


def speed(commands: dict[str, Command], files: list[Path], repeats: int) -> pd.DataFrame:
    """Medians. The commands take turns, so that a change in the machine's load falls on all alike."""
    rows = [{"model": name} | command.figures(files) for _ in range(repeats) for name, command in commands.items()]
    return pd.DataFrame(rows).groupby("model", sort=False).median()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--clips", type=int, default=20, help="how many test clips are timed")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--also", type=Path, nargs="+", default=[], help="other recordings to time")
    parser.add_argument("--cores", type=int, help="how many cores to use; all by default")
    parser.add_argument("--beside", nargs=2, metavar=("PYTHON", "MODEL"), help="another fl-aver to time")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: arguments.cores])
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        takes, own = held_out(arguments.run, scratch / "cache")
        sizes = export_model(arguments.run, scratch / "export")
        print(", ".join(f"{precision}: {size / 1e6:.1f} MB" for precision, size in sizes.items()))
        if own.empty:
            print("The model was trained on all recordings. To measure accuracy, train it with refit=false.")
        else:
            print(accuracy(scratch / "export/int8", takes, own).round(1).to_string(), flush=True)
        models = {"PyTorch": arguments.run} | {precision: scratch / "export" / precision for precision in sizes}
        commands = {name: Command(sys.executable, model) for name, model in models.items()}
        if arguments.beside:
            commands["beside"] = Command(arguments.beside[0], Path(arguments.beside[1]))
        clips = [take.audio or take.video[0] for take in takes[:: max(len(takes) // arguments.clips, 1)]]
        repeated = ([path] * max(math.ceil(_SECONDS_TIMED / duration(path)), 2) for path in arguments.also)
        for files in (clips[: arguments.clips], *repeated):
            print(f"\n{len(files)} files, {sum(map(duration, files)):.0f} s, such as {files[0].name}")
            print(speed(commands, files, arguments.repeats).round(2).to_string(), flush=True)


if __name__ == "__main__":
    main()
