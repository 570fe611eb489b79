import os
import subprocess
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread


def test_a_download_asks_only_for_its_file_and_a_wrong_name_is_explained(tmp_path):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append((self.path, self.headers["User-Agent"]))
            self.send_error(404)

        do_HEAD = do_GET

    code = "from fl_aver.features.pretrained import pretrained_file; pretrained_file('lab/misspelt')"
    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        Thread(target=hub.serve_forever, args=[0.01]).start()
        settings = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HOME": str(tmp_path)}
        own = {name: value for name, value in os.environ.items() if not name.upper().endswith("_PROXY")}
        environment = {name: value for name, value in own.items() if not name.startswith("HF_")} | settings
        result = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
        hub.shutdown()
    assert "Check the name" in result.stderr
    assert {path for path, _ in requests} == {"/lab/misspelt/resolve/main/model.safetensors"}
    assert not any("torch" in agent for _, agent in requests)
