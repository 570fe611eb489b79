"""Times a round with the 24 MB audio network and three sites: fl-aver against a plain Flower deployment.

Both run as real processes on loopback, one after the other. The comparison favours plain Flower: its sites do not
train and it uses no TLS, while fl-aver's round includes TLS, training on a few clips, the checks and the checkpoint.
"""

import argparse
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

from fl_aver.federation.deployment.loopback_grid import LoopbackGrid
from fl_aver.overrides import load_study
from fl_aver.study.run import run_study

SITES = 3


def fl_aver_rounds(folder: Path, rounds: int) -> list[float]:
    starts: list[float] = []
    push = LoopbackGrid.push_messages

    def timed(grid: LoopbackGrid, messages: Iterable[Any]) -> list[str]:
        messages = list(messages)
        if any(message.metadata.message_type in ("train", "train.finish") for message in messages):
            starts.append(time.monotonic())
        return push(grid, messages)

    overrides = ["runtime=loopback", "video=none", "arms=[federated]", "split.validation=0", "device=cpu"]
    overrides += [f"dataset.speaker_count={SITES}", "dataset.takes=2", "split.test=0.5", f"federation.rounds={rounds}"]
    with mock.patch.object(LoopbackGrid, "push_messages", timed):
        run = run_study(load_study([*overrides, f"cache_dir={folder}/cache", f"output_dir={folder}/run"]))
    if len(run.rounds) != SITES * rounds or run.rounds["bytes_sent"].min() < 24e6:
        sys.exit("fl-aver: not every site sent the whole model in every round.")
    return [end - start for start, end in pairwise(starts)]


def plain_rounds(folder: Path, rounds: int) -> list[float]:
    port, result = _free_port(), folder / "result.json"
    app = shutil.copytree(Path(__file__).with_name("plain_deployment"), folder / "plainapp")
    (folder / "config.toml").write_text(
        f'[superlink]\ndefault = "plain"\n[superlink.plain]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"FLWR_HOME": str(folder), "PATH": path, "no_proxy": "*"}
    environment |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}
    with ExitStack() as stack:
        log = stack.enter_context((folder / "plain.log").open("w"))

        def start(*command: str) -> None:
            stack.enter_context(_running(command, env=environment, stdout=log, stderr=log))

        def wait_until(condition: Callable[[], bool], seconds: float) -> None:
            deadline = time.monotonic() + seconds
            while not condition():
                if time.monotonic() > deadline:
                    sys.exit(f"Plain Flower did not finish:\n{(folder / 'plain.log').read_text()[-3000:]}")
                time.sleep(0.5)

        local = "--insecure", "--host=127.0.0.1"
        start("flower-superlink", *local, f"--port={port}", "--disable-runtime-dependency-installation")
        wait_until(lambda: _is_open(port), 300)
        for _ in range(SITES):
            start("flower-supernode", *local, f"--port={_free_port()}", f"--superlink=127.0.0.1:{port}")
        start("flwr", "run", str(app), "plain", "--run-config", f"rounds={rounds} clients={SITES} result='{result}'")
        wait_until(lambda: result.exists() and result.stat().st_size > 0, 900 * rounds)
    measured = json.loads(result.read_text())
    if measured["replies"] != [SITES] * rounds:
        sys.exit("Plain Flower: not every site answered in every round.")
    return [end - start for start, end in pairwise(measured["ends"])]


@contextmanager
def _running(command: Iterable[str], **options: Any) -> Iterator[None]:
    process = subprocess.Popen(list(command), start_new_session=True, **options)
    try:
        yield
    finally:
        # Flower's helpers outside the group watch their parent, and end with it.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="timed rounds, after one that warms up")
    rounds = parser.parse_args().rounds + 1
    seconds = {}
    for name, measure in (("fl-aver", fl_aver_rounds), ("plain Flower", plain_rounds)):
        with tempfile.TemporaryDirectory() as folder:
            first, *later = measure(Path(folder), rounds)
        seconds[name] = median(later)
        each = ", ".join(f"{value:.2f}" for value in later)
        print(f"{name}: {seconds[name]:.2f} s a round (median of {each}; the first took {first:.1f})", flush=True)
    print(f"fl-aver takes {seconds['fl-aver'] / seconds['plain Flower']:.1%} of plain Flower's time.")


if __name__ == "__main__":
    main()
