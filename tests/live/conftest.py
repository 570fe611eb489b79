import json
import shutil

import httpx
import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from fl_aver.overrides import load_study
from fl_aver.study.run import run_study
from scripts.live_pace import RECORD_READINGS, chromium_flags, feed, serving
from tests.clips import write_media
from tests.conftest import TINY
from tests.live.browsing import expect
from tests.live.captures import voice
from tests.portrait import portrait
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


@pytest.fixture(scope="package")
def devices(tmp_path_factory):
    return tmp_path_factory.mktemp("devices")


@pytest.fixture(scope="package")
def picture():
    """A face well to the left of the middle."""
    return np.pad(portrait()[:480], ((0, 0), (0, 128), (0, 0)))


@pytest.fixture(scope="package")
def clip(devices, picture):
    return write_media(devices / "clip.mp4", voice(), pictures=[(0.4 * step, picture) for step in range(3)])


@pytest.fixture(scope="package")
def long_clip(devices, picture):
    """A face and a voice for 12 seconds, then a blank and silent minute."""
    sound = np.concatenate([np.tile(voice(), 10), np.zeros(60 * 16_000)])
    pictures = [(second, picture if second < 12 else 0 * picture) for second in range(72)]
    return write_media(devices / "long.mp4", sound, pictures=pictures)


@pytest.fixture(scope="module")
def browser(devices):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    flags = [*chromium_flags(devices), "--deny-permission-prompts", "--auto-select-tab-capture-source-by-title=Shared"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser, url, server, devices, clip):
    feed(devices, clip)
    page = browser.new_context().new_page()
    page.set_default_timeout(60_000)
    faults, requests = [], []
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.add_init_script(RECORD_READINGS)
    page.goto(url)
    expect(page.locator("#camera")).to_be_enabled()
    yield page
    page.context.close()
    assert not faults
    assert all(request.removeprefix("blob:").startswith(("http://127.0.0.1:", "data:")) for request in requests)
