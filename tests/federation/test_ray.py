import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from fl_aver.errors import UserError
from fl_aver.results.folder import read_run
from fl_aver.study.run import run_study

pytest.importorskip("ray")

ROOT = Path(__file__).parents[2]
LOOPBACK_ONLY = ROOT.parent / "shared/tools/loopback-only"
# Ray takes most of a minute to give up on a node otherwise.
QUICK_HEALTH_CHECKS = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}


@pytest.mark.skipif(not LOOPBACK_ONLY.exists(), reason=f"needs {LOOPBACK_ONLY} to keep Ray off the network")
def test_ray_gives_the_same_predictions_also_when_a_node_is_lost(tiny_overrides, tiny_study, tmp_path):
    settings = ("federation.rounds=8", "personalisation.private=[head]")
    overrides = [o for o in tiny_overrides(*settings) if not o.startswith(("output_dir", "cache_dir"))]
    command = [LOOPBACK_ONLY, sys.executable, "-m", "tests.federation.ray_scenario", tmp_path, *overrides]
    subprocess.run(command, cwd=ROOT, check=True, env=os.environ | QUICK_HEALTH_CHECKS | {"PYTHONPATH": str(ROOT)})
    assert (tmp_path / "lost").exists()
    expected = run_study(tiny_study(*settings)).predictions
    assert read_run(tmp_path / "local").predictions.equals(expected)
    assert read_run(tmp_path / "cluster").predictions.equals(expected)


def test_an_unreachable_cluster_is_a_clear_error(tiny_study):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="No Ray cluster answers"):
            run_study(tiny_study("runtime=ray", f"runtime.address=127.0.0.1:{unused.getsockname()[1]}"))
