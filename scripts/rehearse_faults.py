"""A coordinator and three sites, each in its own network namespace, take a masked study through every fault.

It needs Linux with `unshare`, `nsenter` and `ip`. The namespaces have no way out, and vanish when the script ends.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

SITES = "abc"
COORDINATOR = "10.77.0.1"
NAN_ROUND, MISSHAPEN_ROUND = 4, 5
EXPECTED = {1: "abc", 2: "ac", 3: "ac", 4: "ab", 5: "ab", 6: "ab", 7: "abc", 8: "abc", 9: "abc"}
STUDY = [f"federation.rounds={len(EXPECTED)}", "federation.patience=40", "split.validation=0", "device=cpu"]


class Rehearsal:
    def __init__(self, options: argparse.Namespace, stack: ExitStack) -> None:
        self.options, self.stack, self.folder = options, stack, options.folder
        self.namespaces: dict[str, int] = {}
        self.started = time.monotonic()
        self.server: subprocess.Popen[bytes] | None = None

    def start(self, log: str, *command: object) -> subprocess.Popen[bytes]:
        with (self.folder / f"{log}.log").open("ab") as output:
            process = subprocess.Popen(list(map(str, command)), cwd=self.folder, stdout=output, stderr=output)
        self.stack.callback(process.kill)
        return process

    def inside(self, site: str) -> list[str]:
        return ["nsenter", f"--net=/proc/{self.namespaces[site]}/ns/net"]

    def ip(self, arguments: str, site: str | None = None) -> None:
        subprocess.run([*(self.inside(site) if site else []), "ip", *arguments.split()], check=True)

    def build_network(self) -> None:
        for step in ("link add hub type bridge", f"address add {COORDINATOR}/24 dev hub", "link set hub up"):
            self.ip(step)
        for number, site in enumerate(SITES, 2):
            pid = self.namespaces[site] = self.start("network", "unshare", "--net", "sleep", "infinity").pid
            self.wait_until(lambda pid=pid: not Path(f"/proc/{pid}/ns/net").samefile("/proc/self/ns/net"))
            self.ip(f"link add to-{site} type veth peer name eth0 netns {pid}")
            self.ip(f"link set to-{site} master hub up")
            self.ip(f"address add 10.77.0.{number}/24 dev eth0", site)
            self.ip("link set eth0 up", site)

    def start_site(self, site: str) -> subprocess.Popen[bytes]:
        first = SITES.index(site) * self.options.actors + 1
        join = ["client", "join", f"{site}.invitation.json", self.options.ravdess, f"--folder={site}", "device=cpu"]
        corpus = ["dataset=ravdess", f"dataset.speakers={list(range(first, first + self.options.actors))}"]
        return self.start(site, *self.inside(site), sys.executable, __file__, "--site", site, *join, *corpus)

    def start_server(self) -> None:
        self.server = self.start("server", *_fl_aver("server", "run", *STUDY, "cache_dir=cache", "output_dir=run"))

    def end_server(self, stop: signal.Signals | None) -> int:
        server, self.server = self.server, None
        assert server is not None
        if stop:
            server.send_signal(stop)
        return server.wait(3600)

    def status(self) -> Any:
        from fl_aver.deploy.status import read_status

        return read_status(self.folder / "federation")

    def allow(self, rounds: int) -> None:
        from fl_aver.files import write_text

        write_text(self.folder / "allowed", str(rounds))

    def reach(self, number: int, then: str) -> None:
        """Lets the study run until the sites are in the middle of this round."""
        self.allow(number - 1)
        self.wait_until(lambda: (status := self.status()) and status.round == number)
        print(f"{time.monotonic() - self.started:5.0f} s  round {number}: {then}", flush=True)

    def wait_until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + 3600
        while not condition():
            _check(self.server is None or self.server.poll() is None, "the coordinator runs on (see server.log)", True)
            _check(time.monotonic() < deadline, "the study moves on", True)
            time.sleep(0.1)

    def rehearse(self) -> None:
        self.build_network()
        for command in (["init", COORDINATOR], *(["invite", site] for site in SITES)):
            subprocess.run(_fl_aver("server", *command), cwd=self.folder, check=True, stdout=subprocess.DEVNULL)
        self.allow(0)
        sites = {site: self.start_site(site) for site in SITES}
        self.start_server()

        self.reach(2, "site b is killed")
        private = {path: path.stat().st_mtime_ns for path in self.folder.glob("b/cache/trainings/*/model.safetensors")}
        sites["b"].kill()
        self.reach(3, "site b starts again")
        sites["b"] = self.start_site("b")
        self.wait_until(lambda: self.status().sites["b"] != "not connected")
        self.reach(NAN_ROUND, "site c sends NaN")
        self.reach(MISSHAPEN_ROUND, "site c sends a misshapen update")
        self.reach(6, "the link to c is cut")
        self.ip("link set to-c down")
        self.reach(7, "the link is back, and the coordinator is killed and started again")
        self.ip("link set to-c up")
        self.end_server(signal.SIGKILL)
        self.start_server()
        self.reach(8, "the links to b and c are cut, so there is no quorum")
        self.ip("link set to-b down")
        self.ip("link set to-c down")
        self.allow(8)
        _check(self.end_server(None) == 1, "without a quorum the coordinator stops by itself")
        print(f"         {(self.folder / 'server.log').read_text().splitlines()[-1]}")
        self.ip("link set to-b up")
        self.ip("link set to-c up")
        self.start_server()
        self.reach(9, "Ctrl-C at the coordinator, which is then started again")
        _check(self.end_server(signal.SIGINT) == 130, "Ctrl-C stops the coordinator")
        self.allow(len(EXPECTED))
        self.start_server()
        _check(self.end_server(None) == 0, "the study finishes")
        _check([site.wait(120) for site in sites.values()] == [0, 0, 0], "the sites leave")
        kept = len(private) == 2 and all(path.stat().st_mtime_ns == made for path, made in private.items())
        _check(kept, "site b kept its private video head and the model that it trained alone")
        self.check_results()

    def check_results(self) -> None:
        from fl_aver.results.folder import read_run

        run = read_run(self.folder / "run")
        takers = run.rounds[~run.rounds["left_out"]].groupby("round")["client"].agg("".join).to_dict()
        _check(takers == EXPECTED, f"each round is there once, with the sites that were fit for it: {takers}")
        _check(run.clients == list(SITES) and (run.folder / "model").exists(), "the coordinator has scores and a model")
        reports = [list(self.folder.glob(f"{site}/runs/*/report.html")) for site in SITES]
        _check(all(reports), "each site has its report")
        sent = [json.loads(line) for line in (self.folder / "a" / "sent.jsonl").read_text().splitlines()]
        arrays = [(name, kind) for entry in sent for name, kind in entry.get("tensors", {}).items()]
        _check(all(kind.startswith("uint") for _, kind in arrays), "site a sent no array unmasked")
        print(f"Site a sent {sum(name == 'vector' for name, _ in arrays)} masked updates, in {len(EXPECTED)} rounds.")


def _check(holds: bool, claim: str, quietly: bool = False) -> None:
    if not holds:
        sys.exit(f"FAILED: {claim}")
    if not quietly:
        print(f"ok: {claim}", flush=True)


def _fl_aver(*arguments: str) -> list[str]:
    return [sys.executable, "-c", "from fl_aver.cli import main; main()", *arguments]


def act_as_site(name: str) -> None:
    """The real command, but each round waits for the script, and site c spoils two of its updates."""
    from fl_aver.cli import main
    from fl_aver.federation import client_app

    train = client_app.train

    def staged(request: Any) -> Any:
        while request.step.round > int(Path("allowed").read_text()):
            time.sleep(0.1)
        reply = train(request)
        if (name, request.step.round) == ("c", NAN_ROUND):
            reply.tensors["head.bias"] = reply.tensors["head.bias"] * float("nan")
        if (name, request.step.round) == ("c", MISSHAPEN_ROUND):
            reply.tensors["head.bias"] = reply.tensors["head.bias"][:1]
        return reply

    client_app.train = staged
    del sys.argv[1:3]
    main()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ravdess", type=lambda text: Path(text).resolve(), help="the corpus's folder")
    parser.add_argument("folder", type=lambda text: Path(text).resolve(), help="a new folder for logs and results")
    parser.add_argument("--actors", type=int, default=2, choices=range(1, 9), help="at each site")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.isolated:
        from fl_aver.overrides import load_study

        for branch in load_study(STUDY).branches.values():
            branch.front_end().weights_digest()  # Fetches pretrained weights while there still is a network.
        isolate = ["unshare", "--user", "--map-root-user", "--net"]
        os.execvp("unshare", [*isolate, sys.executable, str(Path(__file__).resolve()), *sys.argv[1:], "--isolated"])
    _check(not subprocess.check_output(["ip", "address", "show", "up"]), "the network is a new, empty one", True)
    _check(not options.folder.exists(), f"{options.folder} is a new folder", True)
    options.folder.mkdir(parents=True)
    os.environ["no_proxy"] = "*"
    signal.signal(signal.SIGINT, signal.default_int_handler)  # So that no child inherits an ignored Ctrl-C.
    with ExitStack() as stack:
        Rehearsal(options, stack).rehearse()


if __name__ == "__main__":
    act_as_site(sys.argv[2]) if sys.argv[1:2] == ["--site"] else main()
