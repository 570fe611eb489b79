"""Run by test_ray.py in a network of its own: a study on a local Ray, then on two nodes of which one is lost."""

import os
import sys
import threading
import time
from pathlib import Path

from fl_aver.overrides import load_study
from fl_aver.study.run import run_study


def main(folder, overrides):
    from ray.cluster_utils import Cluster

    def run(name, *extra):
        folders = [f"output_dir={folder}/{name}", f"cache_dir={folder}/{name}-cache"]
        run_study(load_study([*overrides, "runtime=ray", *folders, *extra]))

    run("local", "runtime.cpus_per_client=2" if os.cpu_count() > 1 else "runtime.cpus_per_client=1")

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    doomed = cluster.add_node(num_cpus=1)

    def lose_a_node():
        while not list(Path(folder).glob("cluster-cache/trainings/*/*/step-2.safetensors")):
            time.sleep(0.002)
        doomed.kill_all_processes(check_alive=False, allow_graceful=False)
        Path(folder, "lost").touch()

    threading.Thread(target=lose_a_node, daemon=True).start()
    try:
        run("cluster", f"runtime.address='{cluster.address}'")
    finally:
        for node in cluster.list_all_nodes():
            node.kill_all_processes(check_alive=False, allow_graceful=False)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
