"""Times whole processes in turns, and prints the comparison."""

import os
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).parents[2]
# Flower and Ray report their use unless they are told not to, and Ray looks up its own address on the internet.
SILENT = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int
    busy_cores: float
    # What the contender says of itself, in lines such as "accuracy 0.5".
    figures: dict[str, float]


def measure(command: Sequence[object], environment: Mapping[str, str] | None = None, status: int = 0) -> Measurement:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile("w+") as log:
        # Without this file in its home folder, Ray probes cloud metadata addresses.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        variables = {"HF_HOME": str(Path.home() / ".cache/huggingface"), **os.environ, **SILENT, "HOME": home}
        variables["PYTHONPATH"] = os.pathsep.join([str(REPOSITORY), *filter(None, [os.getenv("PYTHONPATH")])])
        variables |= environment or {}
        ended, sizes = threading.Event(), [0]
        start, cpu = time.perf_counter(), _children_cpu()
        with subprocess.Popen(list(map(str, command)), stdout=log, stderr=log, env=variables) as process:
            threading.Thread(target=_watch, args=(psutil.Process(process.pid), ended, sizes), daemon=True).start()
        seconds = time.perf_counter() - start
        ended.set()
        log.seek(0)
        output = log.read()
    if process.returncode != status:
        raise SystemExit(f"{' '.join(map(str, command))} ended with {process.returncode}:\n{output[-3000:]}")
    lines = (line.split() for line in output.splitlines())
    figures = {words[0]: float(words[1]) for words in lines if len(words) == 2 and words[0] in ("accuracy", "working")}
    return Measurement(seconds, max(sizes), (_children_cpu() - cpu) / seconds, figures)


def _children_cpu() -> float:
    return os.times().children_user + os.times().children_system


def _watch(root: psutil.Process, ended: threading.Event, sizes: list[int]) -> None:
    """Adds up the proportional set sizes of a process tree, so that shared pages count once."""
    while True:
        start = time.thread_time()
        with suppress(psutil.Error):
            sizes.append(sum(each.memory_full_info().pss for each in [root, *root.children(recursive=True)]))
        # Looking costs more for a larger tree, so it is held to 1% of a core for everyone.
        if ended.wait(max(0.1, 100 * (time.thread_time() - start))):
            return


def show(name: str, found: Measurement) -> None:
    line = f"  {name:<28}{found.seconds:8.2f} s{found.peak_bytes / 1e6:8.0f} MB"
    if "accuracy" in found.figures:
        line += f"   accuracy {found.figures['accuracy']:.1%}"
    if "working" in found.figures:
        line += f"   {found.figures['working']:.2f} s without start-up"
    print(line, flush=True)


def spread(values: Sequence[float], unit: str) -> str:
    return f"{statistics.median(values):.2f}{unit} ({min(values):.2f} to {max(values):.2f}, n={len(values)})"


Contender = Callable[..., Measurement]


def race(
    ours: Contender, peers: Mapping[str, Mapping[str, Contender]], repeats: int, lend_layers: bool = False
) -> None:
    """Each peer tries all its settings in the first turn, and keeps its fastest.

    With `lend_layers` it also runs with fl-aver's layers, which splits its ratio into two factors.
    """
    settings = {peer: dict(options) for peer, options in peers.items()}
    pairs: dict[str, list[tuple[Measurement, Measurement]]] = {peer: [] for peer in peers}
    lent: dict[str, list[Measurement]] = {peer: [] for peer in peers}
    for turn in range(1, repeats + 1):
        print(f" turn {turn}")
        show("fl-aver", own := ours())
        for peer, options in settings.items():
            tried = {}
            for setting, run in options.items():
                tried[setting] = run()
                show(f"{peer} {setting}", tried[setting])
            best = min(tried, key=lambda setting: tried[setting].seconds)
            settings[peer] = {best: options[best]}
            pairs[peer].append((own, tried[best]))
            if lend_layers:
                lent[peer].append(options[best](our_layers=True))
                show(f"{peer} with our layers", lent[peer][-1])
    for peer, found in pairs.items():
        line = f" {peer} / fl-aver: {spread([theirs.seconds / own.seconds for own, theirs in found], 'x')}"
        if "working" in found[0][1].figures:
            ratios = [theirs.figures["working"] / own.figures["working"] for own, theirs in found]
            line += f"; without start-up {spread(ratios, 'x')}"
        if lend_layers:
            turns = list(zip(found, lent[peer], strict=True))
            line += f"; framework {spread([mixed.seconds / own.seconds for (own, _), mixed in turns], 'x')}"
            line += f"; layers {spread([theirs.seconds / mixed.seconds for (_, theirs), mixed in turns], 'x')}"
        print(line, flush=True)
