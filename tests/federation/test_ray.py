import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from fl_aver.errors import UserError
from fl_aver.federation.ray_runtime import RayRuntime
from fl_aver.results.folder import read_run
from fl_aver.study.run import run_study

ray = pytest.importorskip("ray")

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


def test_a_ray_client_address_is_refused_without_a_connection(monkeypatch):
    monkeypatch.delattr(socket, "create_connection")
    with pytest.raises(UserError, match="Ray Client"), RayRuntime(address="ray://127.0.0.1:10001").connect([]):
        pass


@pytest.mark.parametrize("address", [None, "auto"])
def test_an_imported_ray_stays_on_loopback_and_ships_no_folder_under_uv_run(monkeypatch, address):
    from ray._private import ray_constants, worker
    from ray._private.runtime_env import uv_runtime_env_hook

    def init(*_, **__):
        seen.append((ray_constants.ENABLE_RAY_CLUSTER, worker._maybe_modify_runtime_env(None, False)))
        raise ConnectionError

    seen, clients = [], [SimpleNamespace(workspace=SimpleNamespace(device="cpu"))]
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "fl-aver"])
    with socket.create_server(("127.0.0.1", 0)) as head:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{head.getsockname()[1]}")
        with pytest.raises(UserError, match="Ray failed"), RayRuntime(address=address).connect(clients):
            pass
    assert seen == [(False, None)]
