"""Real `fl-aver` processes, for tests that kill them, and threads that stand in for processes."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LOOPBACK_ONLY = ROOT.parent / "shared/tools/loopback-only"
offline = pytest.mark.skipif(not LOOPBACK_ONLY.exists(), reason=f"needs {LOOPBACK_ONLY} to keep off the network")


def start_command(*arguments, cwd=None):
    command = [sys.executable, "-c", "from fl_aver.cli import main; main()", *map(str, arguments)]
    return subprocess.Popen(
        command,
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *filter(None, [os.getenv("PYTHONPATH")])])},
        # A test run in the background would hand down an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def run_offline(module, *arguments):
    """In namespaces of its own, where no other machine can be reached and all that it starts ends with it."""
    contained = LOOPBACK_ONLY, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"
    command = [*contained, sys.executable, "-m", module, *arguments]
    subprocess.run(command, cwd=ROOT, check=True, timeout=600, env=os.environ | {"PYTHONPATH": str(ROOT)})


def in_thread(function, *arguments):
    """The future ends as the call does. Unlike an executor's thread, one that never ends holds up no exit."""
    ended = Future()

    def call():
        try:
            ended.set_result(function(*arguments))
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=call, daemon=True).start()
    return ended


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return value
