"""Real `fl-aver` processes, for tests that kill them, and threads that stand in for processes."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from pathlib import Path


def start_command(*arguments, cwd=None):
    command = [sys.executable, "-c", "from fl_aver.cli import main; main()", *map(str, arguments)]
    return subprocess.Popen(
        command,
        cwd=cwd,
        env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])},
        # A test run in the background would hand down an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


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
