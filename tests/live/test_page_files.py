"""A file as the source: whatever its player does, the reading is of the place that it shows."""

import numpy as np
import pytest

from tests.clips import write_media
from tests.live.browsing import expect, expect_no_reading, play_to_the_end, player, sound_of
from tests.live.captures import RATE, voice
from tests.portrait import NOSE


def test_nothing_is_read_too_early_and_nothing_stays_after_a_seek(page, long_clip):
    stages = []
    page.on("request", lambda request: request.url.endswith("/reading") and stages.append(request.post_data_json))
    page.set_input_files("#chooser", long_clip)
    expect(page.locator("#basis")).to_contain_text("%")
    assert stages[0]["stage"] == "starting"
    assert all((moment["stage"] == "running") == (len(sound_of(moment)) >= 3 * moment["rate"]) for moment in stages)

    held = []
    page.route("**/api/reading", lambda route: held.append(route))
    with page.expect_request("**/api/reading"):
        player(page, "video.pause()")
    with page.expect_event("requestfailed"):
        player(page, "video.currentTime = 30")
    expect(page.locator("#emotion")).to_have_text("Paused")
    expect_no_reading(page)
    expect(page.locator("#save")).to_be_disabled()
    page.unroute("**/api/reading")
    player(page, "video.play()")
    expect(page.locator("#emotion")).to_have_text("No signal")


@pytest.mark.parametrize(("asked", "speed"), [(2, 2), (0.75, 0.75), (8, 2)])
def test_the_model_hears_the_same_at_any_speed(page, clip, asked, speed):
    play_to_the_end(page, clip)
    expect(page.locator("#basis")).to_contain_text("%")
    player(page, f"video.playbackRate = {asked}")
    expect(page.locator("#view video")).to_have_js_property("playbackRate", speed)
    with page.expect_request(lambda request: (request.post_data_json or {}).get("stage") == "whole") as last:
        player(page, "video.play()")
    sound, rate = sound_of(last.value.post_data_json), last.value.post_data_json["rate"]
    assert np.abs(np.fft.rfft(sound)).argmax() * rate / len(sound) == pytest.approx(220, abs=3)
    # The energy of the whole tone: it was neither cut up nor stretched.
    assert (sound**2).sum() / rate == pytest.approx((voice() ** 2).sum() / RATE, rel=0.15)


def test_a_short_clip_is_read_and_its_box_follows_a_resize(page, picture, tmp_path):
    pictures = [(0.1 * step, picture) for step in range(6)]
    play_to_the_end(page, write_media(tmp_path / "Zoë's <b>word.mp4", voice()[::2], pictures=pictures))
    expect(page.locator("#basis")).to_contain_text("from voice and face")
    page.set_viewport_size({"width": 390, "height": 800})
    page.wait_for_function(
        """(nose) => {
            const [box, stage] = ["face", "stage"].map((id) => document.getElementById(id).getBoundingClientRect());
            return Math.abs(box.x + box.width / 2 - stage.x - stage.width / 2 - (nose - 320) * stage.height / 480) < 10;
        }""",
        arg=NOSE[0],
    )


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_a_picture_that_the_browser_cannot_decode_gets_the_true_reason(page, picture, tmp_path, suffix):
    if page.evaluate("""MediaSource.isTypeSupported('video/mp4; codecs="hvc1.1.6.L93.B0"')"""):
        pytest.skip("this browser decodes HEVC")
    pictures = [(0.4 * step, picture[::4, ::4]) for step in range(3)]
    page.set_input_files(
        "#chooser", write_media(tmp_path / f"a{suffix}", voice(), RATE, pictures, picture_codec="libx265")
    )
    expect(page.locator("#notice")).to_contain_text("HEVC")
    expect(page.locator("#absent")).to_contain_text("Face: no signal (this browser cannot decode HEVC)")
    play_to_the_end(page, write_media(tmp_path / f"sound{suffix}", voice()))
    expect(page.locator("#absent")).to_contain_text("Face: no signal (no picture)")


def test_a_person_is_enrolled_from_distinct_clips_and_forgotten(page, picture, tmp_path):
    pictures = [(0.4 * step, picture) for step in range(3)]
    clips = [write_media(tmp_path / f"{hertz}.mp4", voice(hertz), pictures=pictures) for hertz in (120, 300, 900)]
    page.click("#enrol")
    for clip, count in zip([clips[0], *clips], [1, 1, 2, 3], strict=True):
        with page.expect_response(lambda response: (response.request.post_data_json or {}).get("stage") == "whole"):
            play_to_the_end(page, clip)
        expect(page.locator("#person")).to_contain_text(f"{count} of 10 clips")
    for clips_sent, action in ((3, "Forget the person"), (None, "Enrol…")):
        with page.expect_request("**/api/reading") as again:
            page.click("#enrol")
        assert (again.value.post_data_json["person"] or {}).get("clips") == clips_sent
        expect(page.locator("#enrol")).to_have_text(action)
