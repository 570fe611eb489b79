import socket

import numpy as np
import pytest

from fl_aver.errors import UserError
from fl_aver.federation.ray_runtime import RayRuntime
from fl_aver.processor import cores
from fl_aver.results.folder import read_run
from fl_aver.study.run import run_study
from fl_aver.tensors import load_tensors, save_tensors
from tests.processes import offline, run_offline

ray = pytest.importorskip("ray")

HERE = "tests.federation.cluster"


def tensors_in(folder):
    return {path.relative_to(folder): load_tensors(path)[0] for path in folder.rglob("*.safetensors")}


@offline
def test_two_nodes_without_the_drivers_disk_give_the_same_bits_though_one_is_killed(
    tiny_overrides, tiny_study, tmp_path
):
    driver, witness = tmp_path / "driver", tmp_path / "witness"
    witness.mkdir()
    save_tensors(weights := driver / "weights.safetensors", {"shift": np.ones(1, "f"), "bias": np.ones(12, "f")})
    settings = (
        *(f"dataset.root={driver}/corpus", f"audio._target_={HERE}.witnesses.Pretrained", f"+audio.weights={weights}"),
        *("federation.rounds=4", f"federation.mods=[{HERE}.witnesses.stalling_mod]"),
        *("strategy=scaffold", "personalisation.private=[head]"),
    )
    expected = run_study(tiny_study(*settings))
    on_ray = tiny_overrides(*settings, f"cache_dir={driver}/cache", f"output_dir={driver}/run")
    run_offline(f"{HERE}.two_nodes", tmp_path, *on_ray)
    deeds = {f"{deed} on {node}" for deed in ("features", "training") for node in ("head", "second")}
    assert {path.name for path in witness.iterdir()} == {*deeds, "stalled on second"}
    assert read_run(driver / "run").predictions.equals(expected.predictions)
    np.testing.assert_equal(tensors_in(driver / "run/model"), tensors_in(expected.folder / "model"))
    assert not (tmp_path / "left").read_text()


@offline
def test_a_ray_that_is_started_here_again_gives_the_same_predictions(tiny_overrides, tiny_study, tmp_path):
    on_ray = (
        "runtime=ray",
        f"runtime.cpus_per_client={cores()}",
        f"cache_dir={tmp_path}/own",
        f"output_dir={tmp_path}/ray",
    )
    run_offline(f"{HERE}.second_start", *tiny_overrides(*on_ray))
    assert read_run(tmp_path / "ray").predictions.equals(run_study(tiny_study()).predictions)


def test_an_unreachable_cluster_is_a_clear_error(tiny_study):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(UserError, match="No Ray cluster answers"):
            run_study(tiny_study("runtime=ray", f"runtime.address=127.0.0.1:{unused.getsockname()[1]}"))


def test_a_ray_client_address_is_refused_without_a_connection(monkeypatch):
    monkeypatch.delattr(socket, "create_connection")
    with pytest.raises(UserError, match="Ray Client"), RayRuntime(address="ray://127.0.0.1:10001").start("cpu"):
        pass


@pytest.mark.parametrize("address", [None, "auto"])
def test_an_imported_ray_stays_on_loopback_and_ships_no_folder_under_uv_run(monkeypatch, address):
    from ray._private import ray_constants, worker
    from ray._private.runtime_env import uv_runtime_env_hook

    def init(*_, **__):
        seen.append((ray_constants.ENABLE_RAY_CLUSTER, worker._maybe_modify_runtime_env(None, False)))
        raise ConnectionError

    seen = []
    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    monkeypatch.setattr(uv_runtime_env_hook, "_get_uv_run_cmdline", lambda: ["uv", "run", "fl-aver"])
    with socket.create_server(("127.0.0.1", 0)) as head:
        monkeypatch.setenv("RAY_ADDRESS", f"127.0.0.1:{head.getsockname()[1]}")
        with pytest.raises(UserError, match="Ray failed"), RayRuntime(address=address).start("cpu"):
            pass
    assert seen == [(False, None)]
