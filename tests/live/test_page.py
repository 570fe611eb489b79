import re

import pytest

from fl_aver.corpus.folder import Folder
from fl_aver.corpus.load import select
from fl_aver.features.face_finder import find_face
from fl_aver.features.media import FileRecording, duration
from fl_aver.features.speech import trim_to_speech
from scripts.live_pace import feed
from tests.live.browsing import expect, expect_no_reading, label, start_camera
from tests.live.captures import RATE
from tests.portrait import NOSE


def test_a_real_person_is_read_saved_reviewed_and_deleted(page, devices, shared_data, saved):
    feed(devices, shared_data / "as-released/ravdess/Actor_05/01-01-03-01-01-02-05.mp4")
    start_camera(page)
    expect(page.locator("#basis")).to_contain_text("from voice and face")
    expect(page.locator("#face")).to_be_visible()
    page.click("#save")
    assert not list(saved.rglob("*"))
    seconds = float(page.inner_text("#length"))
    label(page, "Actor 5", "happiness")
    expect(page.locator("#tally")).to_have_text("1 clip of 1 speaker")
    page.click("#stop")

    (utterance,) = select(Folder(root=saved)).utterances
    recording = FileRecording.of(utterance)
    assert (utterance.speaker, utterance.emotion) == ("Actor 5", "happiness")
    assert duration(utterance.audio) == pytest.approx(seconds, abs=0.4)
    assert len(trim_to_speech(recording.sound(RATE), RATE)) > RATE / 4
    assert all(map(find_face, recording.frames(0.32)))

    page.click("#samples button")
    expect(page.locator("#review video")).to_have_js_property("videoWidth", 640)
    page.once("dialog", lambda question: question.accept())
    page.click("#delete")
    expect(page.locator("#tally")).to_have_text("none yet")
    assert not list(saved.rglob("*"))


def test_the_box_the_words_and_the_table_show_the_reading(page):
    page.route("**/api/words", lambda route: route.fulfill(json={"text": "<i>so</i> glad"}))
    start_camera(page)
    expect(page.locator("#basis")).to_contain_text("voice, face, and words")
    expect(page.locator("#words")).to_have_text("“<i>so</i> glad”")
    expect(page.locator("#face")).to_be_visible()
    box, stage = page.locator("#face").bounding_box(), page.locator("#stage").bounding_box()
    # A camera is shown as a mirror.
    nose = stage["x"] + stage["width"] / 2 + (320 - NOSE[0]) * stage["height"] / 480
    assert box["x"] + box["width"] / 2 == pytest.approx(nose, abs=15)

    reading, rows = page.evaluate("""new Promise((resolve) => addEventListener("reading", ({ detail }) => resolve(
        [detail, [...document.querySelectorAll("tbody tr")].map((row) => [...row.cells].map((td) => td.textContent))]
    )))""")
    columns = [*reading["branches"].values(), reading["probabilities"]]
    assert rows == [[name, *(f"{column[name]:.0%}" for column in columns)] for name in reading["probabilities"]]
    newest_pixel = "(canvas) => [...canvas.getContext('2d').getImageData(canvas.width - 3, 60, 1, 1).data]"
    assert max(page.locator("#timeline").evaluate(newest_pixel)[:3]) > 150


def test_a_slow_server_gets_the_newest_moment_and_no_queue(page):
    held = []
    page.route("**/api/reading", lambda route: held.append(route))
    with page.expect_request("**/api/reading"):
        start_camera(page)
    expect(page.locator("#notice")).to_contain_text("not keeping up")
    assert len(held) == 1
    with page.expect_request("**/api/reading") as following:
        held[0].continue_()
    *earlier, newest = following.value.post_data_json["pictures"]
    assert len(earlier) <= 1 and newest["time"] > 1.6


def test_late_readings_use_fewer_pictures_until_there_is_time_again(page):
    chosen = page.evaluate("""async () => {
        const pace = new (await import("./pace.js")).Pace();
        let used = [...Array(10).keys()];
        return [400, 400, 400, 400, 400, 400, 400, 400, 220, 100].map((lag, time) => {
            pace.note(time, lag, used.length, 0);
            return (used = pace.affordable([...Array(10).keys()]));
        });
    }""")
    assert [len(set(ticks)) for ticks in chosen] == [9, 8, 7, 6, 5, 4, 3, 3, 3, 4]
    assert chosen[-1] == [0, 4, 8, 9]


def test_a_file_is_read_and_names_stay_text(page, clip, saved):
    page.set_input_files("#chooser", {"name": "<img src=x>.avi", "mimeType": "video/avi", "buffer": b"no film"})
    expect(page.locator("#notice")).to_contain_text("cannot play '<img src=x>.avi'")
    page.set_input_files("#chooser", clip)
    expect(page.locator("#basis")).to_contain_text("from voice and face")
    page.click("#save")
    label(page, "<b>Ann</b>", "&lt;glad&gt;")
    expect(page.locator("#saving .notice")).to_contain_text("The speaker '<b>Ann</b>' names a folder")
    page.fill("[name=speaker]", "Ann")
    page.click("[name=confirm]")
    expect(page.locator("#samples button")).to_contain_text("Ann · &lt;glad&gt;")
    assert len(list(saved.glob("Ann/&lt;glad&gt;/*.mp4"))) == 1


def test_a_screen_without_a_person_gives_no_signal(page):
    shared = page.context.new_page()
    shared.set_content("<title>Shared</title><h1>An empty room</h1>")
    page.click("#screen")
    expect(page.locator("#emotion")).to_have_text("No signal")
    expect(page.locator("#absent")).to_contain_text("Face: no signal (no face was found)")
    expect(page.locator("#probabilities")).not_to_contain_text("%")
    shared.close()
    expect(page.locator("#notice")).to_have_text("Screen sharing has ended.")


def test_a_refused_a_missing_and_a_lost_camera_are_explained(page):
    page.click("#camera")
    expect(page.locator("#notice")).to_have_text(re.compile("camera was denied.*microphone was denied"))
    start_camera(page)
    expect(page.locator("#basis")).to_contain_text("from voice and face")
    # The browser then ends the tracks, as it does when the device is unplugged.
    page.context.clear_permissions()
    expect(page.locator("#notice")).to_have_text("The camera or the microphone was disconnected.")
    expect_no_reading(page)
    page.evaluate("""() => {
        const ask = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
        navigator.mediaDevices.getUserMedia = (wanted) =>
            wanted.video ? Promise.reject(new DOMException("", "NotFoundError")) : ask(wanted);
    }""")
    start_camera(page)
    expect(page.locator("#notice")).to_have_text("No camera was found. Connect one, or use a file.")
    expect(page.locator("#basis")).to_have_text(re.compile("from voice$"))


def test_cancelling_the_screen_picker_leaves_the_camera_running(page):
    start_camera(page)
    expect(page.locator("#camera")).to_have_attribute("aria-pressed", "true")
    page.evaluate("""() => {
        navigator.mediaDevices.getDisplayMedia = () => Promise.reject(new DOMException("", "NotAllowedError"));
    }""")
    page.click("#screen")
    expect(page.locator("#notice")).to_contain_text("cancelled")
    expect(page.locator("#basis")).to_contain_text("from voice and face")


def test_halted_sound_clears_the_reading_and_a_click_brings_it_back(page):
    """Safari starts a context suspended, and suspends it again for a call."""
    page.evaluate("""() => {
        window.AudioContext = class extends AudioContext {
            constructor() {
                super();
                this.suspend();
                Object.defineProperty(this, "state", { get: () => this.known ?? "suspended" });
                this.onstatechange = () => (this.known = Reflect.get(BaseAudioContext.prototype, "state", this));
                window.sound = this;
            }
        };
    }""")
    start_camera(page)
    expect(page.locator("#basis")).to_contain_text("%")
    page.evaluate("sound.suspend()")
    expect(page.locator("#notice")).to_contain_text("Click the page")
    expect_no_reading(page)
    page.click("footer")
    expect(page.locator("#basis")).to_contain_text("%")
