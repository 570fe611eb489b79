"""Runs a study on two Ray nodes, and kills one: `two_nodes.py FOLDER OVERRIDE...`.

The nodes have a network each, joined by one cable, and neither sees what FOLDER/driver holds. This program needs a
network, a process and a mount namespace of its own, in which it is root.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.processes import in_thread, wait_until

HEAD, SECOND = "10.0.0.1", "10.0.0.2"
# Ray takes most of a minute to give up on a node otherwise.
QUICK_HEALTH_CHECKS = {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "500"}
# With `ray start`, a head tries to send a report and another node looks up a public address, whatever is switched off.
START_HEAD = f"""
import pathlib, signal, sys, ray
head = ray.init("local", num_cpus=1, include_dashboard=False, object_store_memory=10**8, _node_ip_address="{HEAD}")
pathlib.Path(sys.argv[1]).write_text(head.address_info["gcs_address"])
signal.pause()
"""
START_SECOND = f"""
import pathlib, signal, sys
from ray._private import node, parameter
settings = parameter.RayParams(
    gcs_address=sys.argv[1], node_ip_address="{SECOND}", num_cpus=1, object_store_memory=10**8, node_manager_port=0
)
second = node.Node(settings)
pathlib.Path(sys.argv[2]).touch()
signal.pause()
"""


def start_node(name, namespaces, script, *arguments):
    command = ["unshare", "--mount", *namespaces, "sh", "-ec", f'mount -t tmpfs none "$DRIVER"; {script}', "sh"]
    return subprocess.Popen([*command, *arguments], env=os.environ | {"NODE": name})


def start_cluster(folder):
    subprocess.run(["ip", "link", "add", "name", "near", "type", "veth", "peer", "name", "far"], check=True)
    # The cable vanishes with the second node, and the head must keep its address.
    subprocess.run(f"ip address add {HEAD}/32 dev lo".split(), check=True)
    subprocess.run(f"ip address add {HEAD}/24 dev near && ip link set near up", shell=True, check=True)
    start_node("head", [], 'exec "$@"', sys.executable, "-c", START_HEAD, written := folder / "address")
    address = wait_until(lambda: written.exists() and written.read_text())
    script = f"""
        mount -t tmpfs none "$TMPDIR"
        touch "$1"
        until ip link set far up 2>/dev/null; do sleep 0.1; done
        ip link set lo up
        ip address add {SECOND}/24 dev far
        shift; exec "$@"
    """
    own = ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
    unplugged, joined = folder / "unplugged", folder / "joined"
    second = start_node("second", own, script, unplugged, sys.executable, "-c", START_SECOND, address, joined)
    wait_until(unplugged.exists)
    subprocess.run(f"ip link set far netns {second.pid}".split(), check=True)
    wait_until(joined.exists)
    return address, second


def main(folder, overrides):
    from fl_aver.overrides import load_study
    from fl_aver.study.run import run_study

    def kill():
        wait_until((folder / "witness/stalled on second").exists, 600)
        second.kill()

    address, second = start_cluster(folder)
    in_thread(kill)
    run_study(load_study([*overrides, "runtime=ray", f"runtime.address='{address}'"]))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    # Ray's sockets need a short path.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short:
        places = {"TMPDIR": short, "DRIVER": str(folder / "driver"), "WITNESS": str(folder / "witness")}
        os.environ |= QUICK_HEALTH_CHECKS | places | {"NODE": "driver"}
        main(folder, sys.argv[2:])
        (folder / "left").write_text(" ".join(path.name for path in Path(short).glob("fl-aver-*")))
