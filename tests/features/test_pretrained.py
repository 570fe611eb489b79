import os
import re
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from fl_aver.features.pretrained import REVISIONS


@pytest.mark.parametrize(
    ("name", "revision"), [("lab/misspelt", "main"), ("openai/whisper-base", REVISIONS["openai/whisper-base"])]
)
def test_a_download_asks_only_for_its_file_and_a_wrong_name_is_explained(tmp_path, name, revision):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

        do_HEAD = do_GET

    code = f"from fl_aver.features.pretrained import pretrained_file; pretrained_file({name!r})"
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever, args=[0.01]).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        settings["HF_HUB_ETAG_TIMEOUT"] = str(10**9)
        own = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
        environment = {name: value for name, value in own.items() if not name.startswith("HF_")} | settings
        result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        hub.shutdown()
    assert "Check the name" in result.stderr
    assert {path for path, _ in requests} == {f"/{name}/resolve/{revision}/model.safetensors"}
    assert not any("torch" in agent for _, agent in requests)


def test_every_model_that_a_shipped_config_names_is_pinned():
    configs = "".join(path.read_text() for path in (Path(__file__).parents[2] / "conf").rglob("*.yaml"))
    named = set(re.findall(r"(?:weights|recogniser|tokenizer): ([\w.-]+/[\w.-]+)", configs))
    assert "timm/mobilenetv2_100.ra_in1k" in named
    assert named | {f"openai/whisper-{size}" for size in ("tiny", "base", "small")} <= set(REVISIONS)
