"""Measures how often the live page updates, and how far behind it is, in headless Chromium.

    python scripts/live_pace.py MODEL CLIP [--seconds 30] [--screenshot FILE]

CLIP is played in a loop as the camera and the microphone. The lag runs from the newest sound and picture that a
reading used to the first frame that the browser paints with it. It leaves out the delay of a real device.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
from playwright.sync_api import sync_playwright

from fl_aver.corpus.clip_writer import write_clip
from fl_aver.features.media import FileRecording

FPS, RATE = 25, 48_000
WARM_UP_READINGS = 10
OFFLINE_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
RECORD_READINGS = """
window.readings = [];
addEventListener("reading", ({ detail }) => {
  const shown = performance.now();
  requestAnimationFrame(() => {
    const at = performance.now();
    readings.push({ ...detail, at, lag: detail.lag + at - shown });
  });
});
"""


def chromium_flags(devices: Path) -> list[str]:
    return [
        *OFFLINE_FLAGS,
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={devices / 'camera.y4m'}",
        f"--use-file-for-fake-audio-capture={devices / 'microphone.wav'}",
    ]


def feed(devices: Path, clip: Path) -> None:
    """Chromium reads these files whenever a page opens the camera and the microphone."""
    recording = FileRecording(clip, (clip,))
    write_clip(devices / "microphone.wav", recording.sound(RATE), RATE, sound_codec="pcm_s16le")
    height, width, _ = next(recording.frames(1)).shape
    with av.open(str(devices / "camera.y4m"), "w") as output:
        track = output.add_stream("rawvideo", FPS, width=640, height=round(320 * height / width) * 2)
        for picture in recording.frames(1 / FPS, (track.cctx.width, track.cctx.height)):
            output.mux(track.encode(av.VideoFrame.from_ndarray(picture, format="rgb24")))


@contextmanager
def server_process(model: Path, samples: Path, port: int = 0) -> Iterator[tuple[str, subprocess.Popen]]:
    """Runs `fl-aver live`, and yields its address and its process."""
    entry = "from fl_aver.cli import main; main()"
    command = [sys.executable, "-c", entry, "live", str(model), "--port", str(port), "--samples", str(samples)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            if not (address := re.search(r"http://\S+", server.stdout.readline())):
                raise RuntimeError("fl-aver live did not start.")
            yield address[0], server
        finally:
            server.kill()


@contextmanager
def serving(model: Path, samples: Path) -> Iterator[str]:
    with server_process(model, samples) as (url, _):
        yield url


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("clip", type=Path)
    parser.add_argument("--seconds", type=float, default=30)
    parser.add_argument("--screenshot", type=Path)
    options = parser.parse_args()

    with TemporaryDirectory() as name, serving(options.model, Path(name)) as url, sync_playwright() as playwright:
        feed(Path(name), options.clip)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=chromium_flags(Path(name)))
        page = browser.new_page(permissions=["camera", "microphone"], viewport={"width": 1280, "height": 860})
        page.add_init_script(RECORD_READINGS)
        page.goto(url)
        page.click("#camera")
        while page.evaluate("readings.length") < WARM_UP_READINGS:
            if page.is_hidden("#view video") and (notice := page.text_content("#notice")):
                sys.exit(notice)
            page.wait_for_timeout(500)
        page.wait_for_timeout(1000 * options.seconds)
        readings = page.evaluate("readings")[WARM_UP_READINGS:]
        if options.screenshot:
            page.screenshot(path=options.screenshot, full_page=True)

    gaps = np.diff([reading["at"] for reading in readings])
    median, high, worst = np.percentile([reading["lag"] for reading in readings], [50, 95, 100])
    print(f"{len(readings)} readings, {1000 / gaps.mean():.2f} a second, longest gap {gaps.max():.0f} ms")
    print(f"lag: median {median:.0f} ms, 95th percentile {high:.0f} ms, worst {worst:.0f} ms")
    print(f"pictures in a reading: {np.mean([reading['pictures'] for reading in readings]):.1f}")
    for modality in sorted({name for reading in readings for name in reading["modalities"]}):
        print(f"{modality}: used in {np.mean([modality in reading['modalities'] for reading in readings]):.0%}")


if __name__ == "__main__":
    main()
