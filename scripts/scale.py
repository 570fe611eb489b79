"""Runs each command on a job and on ten times that job, and prints how time and memory grow.

python -m scripts.scale clips clients rounds --ravdess PATH
"""

import argparse
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from scripts.benchmark import AUDIO_ONLY, SMALL
from scripts.benchmarking.enlarged import enlarge
from scripts.benchmarking.timing import Measurement, measure, show

SIZES = (1, 10)


def fl_aver(*arguments: object) -> Measurement:
    return measure([Path(sys.executable).with_name("fl-aver"), *arguments])


def compare(name: str, run: Callable[[int], Measurement]) -> None:
    print(f" {name}")
    small, large = found = [run(size) for size in SIZES]
    for size, each in zip(SIZES, found, strict=True):
        show(f"{size}x, {each.busy_cores:.1f} cores busy", each)
    print(f"  time {large.seconds / small.seconds:.1f}x, memory {large.peak_bytes / small.peak_bytes:.2f}x", flush=True)


@dataclass(frozen=True)
class Scale:
    ravdess: Path
    scratch: Path

    def clips(self) -> None:
        """1,440 and 14,400 clips, with sound and picture."""
        compare("inspect", lambda size: fl_aver("inspect", *self._corpus(size)))
        for state in ("cold", "cached"):
            compare(f"simulate experiment=best, {state}", lambda size: self._study(size, "experiment=best"))
        compare("report", lambda size: fl_aver("report", self.scratch / f"run-{size}"))
        clips = sorted((self.scratch / "corpus-1").rglob("*.mp4"))[::4]
        model = self.scratch / "run-1" / "model"
        compare("predict, 36 and 360 clips", lambda size: fl_aver("predict", model, *clips[: 36 * size]))

    def clients(self) -> None:
        """3 and 30 clients with the AVER audio network; 1,000 and 10,000 small ones, on ten times the clips."""
        self._with_features(1, *AUDIO_ONLY)
        usual = (*AUDIO_ONLY, "federation.rounds=1", "partition=iid")
        compare("AVER audio", lambda size: self._retrained(1, *usual, f"federation.clients={3 * size}"))
        small = (*AUDIO_ONLY, *SMALL, "partition=iid", "split.validation=0", "federation.fraction=0.05")
        for size in SIZES:
            self._with_features(size, *small)
        small = (*small, "federation.rounds=100")
        compare("small", lambda size: self._retrained(size, *small, f"federation.clients={1000 * size}"))

    def rounds(self) -> None:
        """8 and 80 rounds of the AVER audio network, on one speaker."""
        job = ("dataset=ravdess", f"dataset.root={self.ravdess}", "dataset.speakers=[1]", "partition=iid", *AUDIO_ONLY)
        self._with_features(1, *job)
        compare("AVER audio", lambda size: self._retrained(1, *job, f"federation.rounds={8 * size}"))

    def _corpus(self, size: int) -> list[str]:
        if not (root := self.scratch / f"corpus-{size}").exists():
            enlarge(self.ravdess, root, size)
        return ["dataset=folder", f"dataset.root={root}", f"cache_dir={self.scratch / f'cache-{size}'}"]

    def _study(self, size: int, *overrides: str) -> Measurement:
        shutil.rmtree(run := self.scratch / f"run-{size}", ignore_errors=True)
        settings = {item.partition("=")[0]: item for item in (*self._corpus(size), *overrides)}
        return fl_aver("simulate", *settings.values(), "device=cpu", f"output_dir={run}")

    def _with_features(self, size: int, *overrides: str) -> None:
        self._study(size, *overrides, "federation.rounds=1", "federation.fraction=0.01")

    def _retrained(self, size: int, *overrides: str) -> Measurement:
        shutil.rmtree(self.scratch / f"cache-{size}" / "trainings")
        return self._study(size, *overrides)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="+", choices=["clips", "clients", "rounds"])
    parser.add_argument("--ravdess", type=Path, required=True, help="its folder")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for row in options.rows:
            print(f"{row}: {getattr(Scale, row).__doc__}", flush=True)
            getattr(Scale(options.ravdess, Path(scratch)), row)()


if __name__ == "__main__":
    main()
