"""Times fl-aver against its peers, whole process and in turns. docs/performance.md explains each row.

python -m scripts.benchmark audio study clients --ravdess PATH --pfl FOLDER
"""

import argparse
import os
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from fl_aver.processor import cores, instruction_set
from scripts.benchmarking import contenders
from scripts.benchmarking.job import Job
from scripts.benchmarking.timing import measure, race, show, spread

AUDIO_ONLY = ("video=none", "arms=[federated]")
SMALL = ("audio._target_=scripts.benchmarking.small_branch.Small", "audio.optimizer=sgd", "audio.lr=0.1")


@dataclass(frozen=True)
class Benchmark:
    options: argparse.Namespace
    scratch: Path

    def audio(self) -> None:
        """The AVER audio job, from cached segments."""
        overrides = self._overrides("experiment=paper", *AUDIO_ONLY, rounds=3)
        self._against_both(overrides, sorted({1, cores(), 3}), lend_layers=True)

    def study(self) -> None:
        """The whole AVER study: three arms, with video, from cold."""
        overrides = self._overrides("experiment=paper", rounds=3)
        job, at_once = self._job(overrides), self.options.at_once or sorted({1, cores(), 3})
        apps = {f"{n} at once": partial(contenders.flower, job, n, "flower_study") for n in at_once}
        race(partial(contenders.fl_aver, overrides, self._cache, cold=True), {"flower": apps}, self.options.repeats)

    def clients(self) -> None:
        """Many small clients, a twentieth of them in each round. All contenders use the same layers."""
        many = ("partition=iid", f"federation.clients={self.options.clients or 1000}", "federation.fraction=0.05")
        self._against_both(self._overrides(*AUDIO_ONLY, *SMALL, *many, rounds=100), sorted({1, cores()}))

    def memory(self) -> None:
        """Peak memory with the 24 MB model, as rounds and clients grow."""
        rounds, many, peaks = self.options.rounds or 2, self.options.clients or 100, []
        contenders.preparation(self._overrides(*AUDIO_ONLY), self._cache)
        for clients, length in ((3, rounds), (3, 4 * rounds), (many, rounds)):
            size = ("partition=iid", f"federation.clients={clients}", f"federation.rounds={length}")
            found = contenders.fl_aver(self._overrides(*AUDIO_ONLY, *size), self._cache)
            show(f"{clients} clients, {length} rounds", found)
            peaks.append(found.peak_bytes)
        print(f" four times the rounds: {peaks[1] / peaks[0]:.2f}x; {many} clients: {peaks[2] / peaks[0]:.2f}x")

    def features(self) -> None:
        """Preparing features from cold, and finding them again."""
        show("cold", cold := contenders.preparation(self._overrides(), self._cache))
        warm = [contenders.preparation(self._overrides(), self._cache) for _ in range(self.options.repeats)]
        print(f" cold: {cold.busy_cores:.2f} of {cores()} cores busy")
        print(f" warm, whole process: {spread([found.seconds for found in warm], ' s')}")

    def startup(self) -> None:
        """The help text, and the refusal of a bad override."""
        for arguments, status in ((["--help"], 0), (["simulate", "federation.round=3"], 1)):
            command = [Path(sys.executable).with_name("fl-aver"), *arguments]
            times = [measure(command, status=status).seconds for _ in range(self.options.repeats)]
            print(f" fl-aver {' '.join(arguments)}: {spread(times, ' s')}")

    def gpu(self) -> None:
        """The AVER audio job on one GPU."""
        overrides = self._overrides("experiment=paper", *AUDIO_ONLY, "device=cuda", rounds=60)
        job = self._job(overrides)
        loop = {"loop": partial(contenders.plain_loop, job)}
        race(partial(contenders.fl_aver, overrides, self._cache), {"PyTorch": loop}, self.options.repeats)
        print(" the rounds alone, as the time without start-up")
        loop = {"loop": partial(contenders.rounds, job, self._cache)}
        race(partial(contenders.rounds, job, self._cache, overrides), {"PyTorch": loop}, self.options.repeats)

    def _against_both(self, overrides: list[str], at_once: list[int], lend_layers: bool = False) -> None:
        job, at_once = self._job(overrides), self.options.at_once or at_once
        apps = {"flower": contenders.flower, "pfl": partial(contenders.pfl, libraries=self.options.pfl)}
        peers = {name: {f"{n} at once": partial(apps[name], job, n) for n in at_once} for name in self.options.peers}
        race(partial(contenders.fl_aver, overrides, self._cache), peers, self.options.repeats, lend_layers)

    def _job(self, overrides: list[str]) -> Job:
        return contenders.export(overrides, self._cache, self.scratch / "job")

    @property
    def _cache(self) -> Path:
        return self.scratch / "cache"

    def _overrides(self, *own: str, rounds: int = 1) -> list[str]:
        root, speakers = self.options.ravdess, self.options.speakers
        corpus = [f"dataset.root={self.scratch / 'demo'}", f"dataset.speaker_count={speakers}"]
        if root:
            corpus = ["dataset=ravdess", f"dataset.root={root}", f"dataset.speakers={list(range(1, speakers + 1))}"]
        common = ["device=cpu", "split.validation=0", f"federation.rounds={self.options.rounds or rounds}"]
        return list({item.partition("=")[0]: item for item in (*corpus, *common, *own, *self.options.set)}.values())


ROWS = [name for name, row in vars(Benchmark).items() if callable(row) and not name.startswith("_")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="+", choices=ROWS)
    parser.add_argument("--ravdess", type=Path, help="its folder; without it, the synthetic demo corpus is used")
    parser.add_argument("--peers", nargs="+", choices=["flower", "pfl"], default=["flower", "pfl"])
    parser.add_argument("--pfl", type=Path, help="the folder that pfl was installed into")
    parser.add_argument("--speakers", type=int, default=24)
    parser.add_argument("--rounds", type=int, help="by default each row has its own number")
    parser.add_argument("--clients", type=int, help="for the rows clients (1,000) and memory (100)")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--at-once", type=int, nargs="+", help="the numbers of parallel clients that each peer tries")
    parser.add_argument("--set", nargs="+", default=[], metavar="OVERRIDE", help="further settings of the study")
    options = parser.parse_args()
    needs_pfl = "pfl" in options.peers and {"audio", "clients"} & set(options.rows)
    if needs_pfl and not (options.pfl and (options.pfl / "pfl").is_dir()):
        parser.error("give --pfl a folder with pfl in it, as docs/performance.md describes, or add --peers flower")
    print(f"{cores()} cores with {instruction_set()}")
    for row in options.rows:
        print(f"{row}: {getattr(Benchmark, row).__doc__} Load before: {os.getloadavg()[0]:.1f}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            getattr(Benchmark(options, Path(scratch)), row)()


if __name__ == "__main__":
    main()
