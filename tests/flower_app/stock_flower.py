"""Runs a Flower App with Flower's own programs: `stock_flower.py APP [NODE_CONFIG ...]`.

Without a node, that is a plain `flwr run`, which starts Flower's simulation. It needs a network and a process
namespace of its own, where the ports are free and everything ends with it.
"""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

app, *nodes = sys.argv[1:]
home = Path(app).with_name("flwr")
home.mkdir(exist_ok=True)
os.environ |= {"FLWR_HOME": str(home), "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
os.environ["FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION"] = "1"
# Or Ray would wait for good at the address that an earlier `ray start` left behind.
os.environ["RAY_ADDRESS"] = "local"
if nodes:
    (home / "config.toml").write_text(
        '[superlink]\ndefault = "lab"\n[superlink.lab]\naddress = "127.0.0.1:8000"\ninsecure = true\n'
    )
    local = "--insecure", "--host=127.0.0.1"
    subprocess.Popen(["flower-superlink", *local, "--port=8000", "--disable-runtime-dependency-installation"])
    while socket.socket().connect_ex(("127.0.0.1", 8000)):
        time.sleep(0.2)
    for port, config in enumerate(nodes, 9001):
        link = "--superlink=127.0.0.1:8000"
        subprocess.Popen(["flower-supernode", *local, f"--port={port}", link, f"--node-config={config}"])
subprocess.run(["flwr", "run", app, "--stream"], check=True)
