import shutil
import threading

import pytest

from fl_aver.corpus.demo import Demo
from fl_aver.deploy.coordinator import coordinate
from fl_aver.deploy.rules import Rules
from fl_aver.deploy.site import Site
from fl_aver.deploy.site_app import site_app
from fl_aver.deploy.terms import for_sites
from fl_aver.federation import link
from fl_aver.federation.flower.transport import to_bytes
from fl_aver.federation.transport import client, protocol
from fl_aver.federation.transport.registry import Registry
from fl_aver.federation.transport.server import listen
from fl_aver.overrides import load_study
from tests.processes import in_thread

ALLOW = ("tests.tiny.TinyAudio", "tests.tiny.TinyVideo")
# For labs of one speaker, and for tests that read what is sent. test_defaults.py has the default rules.
LENIENT = {"allow": ALLOW, "privacy": {"secure_aggregation": False}, "fewest_utterances": 1}
STUDY = (
    "privacy=none",
    "video=none",
    *("federation.rounds=2", "federation.patience=20", "split.test=0.4", "split.validation=0", "device=cpu"),
)
EMOTIONS = {"01": ("anger", "happiness", "sadness"), "02": ("anger", "happiness", "sadness"), "03": ("anger", "fear")}


@pytest.fixture(scope="session")
def recordings(demo_root, tmp_path_factory):
    """Three labs' folders, which differ in size and emotions. Every name in them holds the word SECRET."""
    root = tmp_path_factory.mktemp("SECRET-recordings")
    for take in Demo(root=demo_root, speaker_count=3).read():
        if take.emotion in EMOTIONS[take.speaker]:
            path = root / "abc"[int(take.speaker) - 1] / f"SECRET-{take.speaker}" / take.emotion
            path.mkdir(parents=True, exist_ok=True)
            shutil.copy(take.audio, path / f"SECRET-{take.audio.name}")
    return root


class Labs:
    """A real coordinator and real sites, joined by TLS on a loopback port. Sites are threads, which start fast."""

    def __init__(self, folder, recordings):
        self.folder, self.recordings = folder, recordings
        with listen("127.0.0.1", 0) as listener:
            self.port = listener.getsockname()[1]
        self.federation = Registry.create(folder / "federation", f"127.0.0.1:{self.port}")
        self.invitations, self.nodes = {}, {}
        self.sent = []
        self.audio = "audio._target_=tests.tiny.TinyAudio", "audio.lr=0.01", "audio.batch_size=8"
        # Threads share PyTorch's generator and the cached networks, so one site works at a time.
        self._turn = threading.Lock()

    def site(self, name, data=None, **rules):
        folder = self.folder / name
        folder.mkdir(exist_ok=True)
        places = (
            f"cache_dir={folder}/cache",
            f"output_dir={folder}/runs",
            f"dataset.root={data or self.recordings / name}",
        )
        own = load_study(["dataset=folder", "partition=iid", "device=cpu", *places])
        return Site(name, own, Rules(**LENIENT | rules), folder, name)

    def join(self, name, data=None, meddle=None, **rules):
        """`meddle(message, answer)` takes the place of `answer(message)`. The future ends as the site does."""
        if name not in self.invitations:
            self.invitations[name] = self.federation.invite(name)
        node = self.nodes[name] = client.Connection(self.invitations[name], name, lambda _: None)
        app = site_app(self.site(name, data, **rules), self.folder / name / "sent.jsonl", node.stop)

        def in_turn(message):
            with self._turn:
                return app(message)

        def answer(message):
            reply = meddle(message, in_turn) if meddle else in_turn(message)
            self.sent.append((name, reply, to_bytes(reply)))
            return reply

        return in_thread(node.serve, answer)

    def overrides(self, *extra):
        places = f"cache_dir={self.folder}/cache", f"output_dir={self.folder}/run"
        return list(
            {override.partition("=")[0]: override for override in (*self.audio, *STUDY, *places, *extra)}.values()
        )

    def study(self, *extra):
        overrides = self.overrides(*extra)
        return for_sites(load_study(overrides), list(self.invitations) or ["a"], overrides)

    def run(self, *extra):
        with listen("127.0.0.1", self.port) as listener:
            return coordinate(self.federation, listener, self.study(*extra), sorted(self.invitations))

    def close(self):
        for node in self.nodes.values():
            node.stop()


@pytest.fixture(scope="module")
def new_labs(recordings, tmp_path_factory):
    made = []

    def new():
        made.append(Labs(tmp_path_factory.mktemp("labs"), recordings))
        return made[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(protocol, "POLL_SECONDS", 0.5)
        patch.setattr(client, "_RETRY_SECONDS", 0.1)
        patch.setattr(link, "RETRY_SECONDS", 0.1)
        yield new
        for labs in made:
            labs.close()


@pytest.fixture
def labs(new_labs):
    labs = new_labs()
    yield labs
    labs.close()
