import json

import httpx
import pytest

from fl_aver.overrides import load_study
from fl_aver.study.run import run_study
from scripts.live_pace import serving
from tests.conftest import TINY
from tests.tiny import WITH_VIDEO


@pytest.fixture(scope="package")
def model(tmp_path_factory, demo_root):
    folder = tmp_path_factory.mktemp("live")
    folders = f"dataset.root={demo_root}", f"cache_dir={folder}/cache", f"output_dir={folder}/run"
    text = "text=cnn_lstm", "text.recogniser=null"
    tiny = [override for override in TINY if override != "video=none"]
    run_study(load_study([*tiny, *WITH_VIDEO, *text, "arms=[federated]", *folders]))
    # The demo's faces are drawings. A model of real people asks for a face.
    manifest = folder / "run" / "model" / "model.json"
    fields = json.loads(manifest.read_text())
    fields["branches"]["video"]["needs"] = ["face"]
    manifest.write_text(json.dumps(fields))
    return folder / "run"


@pytest.fixture(scope="package")
def url(model):
    with serving(model, model.parent / "samples") as url:
        yield url


@pytest.fixture
def server(url):
    with httpx.Client(base_url=url, trust_env=False, timeout=60) as client:
        yield client
        for sample in client.get("/api/samples").json():
            client.delete(f"/api/samples/{sample['name']}")


@pytest.fixture
def saved(model):
    """The server's folder of samples."""
    return model.parent / "samples"
