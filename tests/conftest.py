from pathlib import Path

import pytest
from hypothesis import settings

from fl_aver.overrides import load_study

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# A whole study in about a second: real media, real Flower, and a small network in place of the audio CNN.
TINY = (
    "dataset.speaker_count=3",
    "dataset.emotions=[anger,happiness,sadness]",
    "audio._target_=tests.tiny.TinyAudio",
    "audio.lr=0.01",
    "audio.batch_size=8",
    "video=none",
    "federation.rounds=2",
    "device=cpu",
)


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip(f"needs the real corpora in {folder}")
    return folder


@pytest.fixture(scope="session")
def demo_root(tmp_path_factory):
    return tmp_path_factory.mktemp("demo")


@pytest.fixture
def tiny_overrides(demo_root, tmp_path):
    """Overrides for a tiny study with its own cache. Later ones replace earlier ones with the same key."""
    runs = iter(range(1000))

    def overrides(*extra):
        folders = f"dataset.root={demo_root}", f"cache_dir={tmp_path}/cache", f"output_dir={tmp_path}/run{next(runs)}"
        chosen = {override.partition("=")[0]: override for override in (*TINY, *folders, *extra)}
        replaced = tuple(f"{key}." for key in chosen if key in ("dataset", "audio"))
        return [override for override in chosen.values() if override in extra or not override.startswith(replaced)]

    return overrides


@pytest.fixture
def tiny_study(tiny_overrides):
    return lambda *extra: load_study(tiny_overrides(*extra))
