"""One study, as fl-aver and as each peer runs it."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fl_aver.overrides import load_study
from fl_aver.processor import cores
from fl_aver.study.preparation import populate, prepare_corpus
from fl_aver.training.client_state import Workspace
from scripts.benchmarking.job import Job
from scripts.benchmarking.timing import REPOSITORY, Measurement, measure

_PEER_NETWORKS = {"AudioCnn": "audio_cnn", "MobileNet": "video_head", "Small": "small"}
# What fl_aver/training/machine.py asks of glibc, which any program can have through its environment.
_KEEP_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TOP_PAD_": str(64 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(1024 << 20),
}


def _module(name: str) -> list[str]:
    return ["-m", f"scripts.benchmarking.{name}"]


def fl_aver(overrides: Sequence[str], cache: Path, cold: bool = False) -> Measurement:
    """No finished training is ever reused, and a cold run does not find features either."""
    shutil.rmtree(cache if cold else cache / "trainings", ignore_errors=True)
    with tempfile.TemporaryDirectory() as output:
        folders = f"cache_dir={cache}", f"output_dir={output}"
        found = measure([sys.executable, "-m", "fl_aver.simulate", *overrides, *folders])
        timings = json.loads(Path(output, "summary.json").read_text())["timings"]
        rows = pd.read_csv(Path(output, "predictions.csv")).query("arm == 'federated' and branch == 'fused'")
    accuracy = (rows.filter(regex="^p_").idxmax(axis=1) == "p_" + rows["label"]).mean()
    return replace(found, figures={"accuracy": accuracy, "working": timings["training"] + timings["scoring"]})


def export(overrides: Sequence[str], cache: Path, folder: Path) -> Job:
    """Fills fl-aver's feature cache, and gives the peers the same clients, files, segments and settings."""
    study = load_study([*overrides, f"cache_dir={cache}"])
    heard, workspace = replace(study, video=None), Workspace(cache, study.device)
    population = populate(heard, prepare_corpus(heard, workspace), workspace)
    branches = {
        name: {
            "network": _PEER_NETWORKS[type(b).__name__],
            "optimizer": b.optimizer,
            "lr": b.lr,
            "batch_size": b.batch_size,
        }
        for name, b in study.branches.items()
    }
    terms, classes = study.federation, population.classes
    folder.mkdir(parents=True)
    job = Job(str(folder), len(classes), terms.clients, terms.fraction, terms.rounds, branches, study.device)
    job.write()
    features, files = workspace.features(study.branches["audio"]), {}
    for subset in ("train", "test"):
        takes = [
            (number, classes.index(utterance.emotion), utterance)
            for number, client in enumerate(population.clients)
            for utterance in client.holdings[0, 0].subset(subset)
        ]
        job.store("audio", subset, [(client, label, features.windows(u)) for client, label, u in takes])
        files[subset] = [(client, label, str(u.audio), *map(str, u.video)) for client, label, u in takes]
    (folder / "takes.json").write_text(json.dumps(files))
    print(f" {terms.clients} clients, {len(job.load('audio', 'train')[0]):,} training segments, {terms.rounds} rounds")
    return job


def flower(job: Job, at_once: int, app: str = "flower_app", our_layers: bool = False) -> Measurement:
    replace(job, our_layers=our_layers).write()
    return measure([sys.executable, *_module(app), job.folder, int(100 * cores() / at_once) / 100], _KEEP_MEMORY)


def pfl(job: Job, at_once: int, libraries: Path, our_layers: bool = False) -> Measurement:
    """`libraries` is a folder that holds pfl, which so runs on the same Python and PyTorch as the others."""
    replace(job, our_layers=our_layers).write()
    launcher = ["-m", "torch.distributed.run", f"--nproc-per-node={at_once}", "--master-addr=127.0.0.1"]
    variables = _KEEP_MEMORY | {"OMP_NUM_THREADS": str(max(cores() // at_once, 1)), "CUDA_VISIBLE_DEVICES": ""}
    variables["PYTHONPATH"] = os.pathsep.join(map(str, (REPOSITORY, libraries)))
    return measure([sys.executable, *(launcher if at_once > 1 else []), *_module("pfl_app"), job.folder], variables)


def plain_loop(job: Job) -> Measurement:
    return measure([sys.executable, *_module("plain"), job.folder])


def rounds(job: Job, cache: Path, overrides: Sequence[str] = ()) -> Measurement:
    """Of fl-aver's study with these overrides, or else of the plain loop."""
    shutil.rmtree(cache / "trainings", ignore_errors=True)
    study = [*overrides, f"cache_dir={cache}"] if overrides else []
    return measure([sys.executable, *_module("rounds"), job.folder, *study])


def preparation(overrides: Sequence[str], cache: Path) -> Measurement:
    return measure([sys.executable, *_module("preparation"), *overrides, f"cache_dir={cache}"])
