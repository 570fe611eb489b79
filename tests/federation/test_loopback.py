import os
import signal
import sys
import threading
from pathlib import Path

import pandas as pd
import pytest

from fl_aver.federation.deployment.loopback_grid import LoopbackGrid
from fl_aver.study.run import run_study
from tests.processes import start_command, wait_until
from tests.tiny import WITH_VIDEO

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def command_of(pid):
    """Empty once the process has ended."""
    try:
        return Path(f"/proc/{pid}/cmdline").read_text()
    except OSError:
        return ""


def clients_of(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [int(child) for child in children if "loopback_client" in command_of(child)]


@linux_only
def test_predictions_are_those_of_inprocess_even_if_a_client_is_killed(tiny_study, tmp_path, monkeypatch):
    study = (*WITH_VIDEO, "federation.clients=2", "arms=[local,federated]", "personalisation.private=[head]")
    push, killed = LoopbackGrid.push_messages, []

    def push_and_kill(grid, messages):
        ids = push(grid, messages)
        if messages[0].metadata.message_type == "evaluate" and not killed:
            killed.append(next(iter(grid._processes.values()))._process)
            killed[0].kill()
        return ids

    monkeypatch.setattr(LoopbackGrid, "push_messages", push_and_kill)
    real = run_study(tiny_study(*study, "runtime=loopback", f"cache_dir={tmp_path}/other"))
    assert killed[0].returncode == -signal.SIGKILL
    assert clients_of(os.getpid()) == []
    assert "transport" not in [thread.name for thread in threading.enumerate()]
    pd.testing.assert_frame_equal(real.predictions, run_study(tiny_study(*study)).predictions, check_exact=True)


@linux_only
@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_no_process_is_left_behind(tiny_overrides, stop, status):
    study = start_command("simulate", *tiny_overrides("runtime=loopback", "federation.clients=2", "arms=[federated]"))
    try:
        wait_until(lambda: len(clients_of(study.pid)) == 2)
        clients = clients_of(study.pid)
        study.send_signal(stop)
        assert study.wait(60) == status
        wait_until(lambda: not any(map(command_of, clients)), seconds=30)
    finally:
        study.kill()
