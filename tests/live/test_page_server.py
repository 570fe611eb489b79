"""The page beside a server that is slow, suspended, stopped or replaced, and the samples that must outlive that."""

import json
import shutil
import signal
from urllib.parse import urlsplit

import numpy as np

from scripts.live_pace import server_process
from tests.clips import write_media
from tests.live.browsing import expect, expect_no_reading, label, play_to_the_end, start_camera
from tests.live.captures import RATE


def filed(folder):
    return sorted("/".join(path.parts[-3:-1]) for path in folder.rglob("*.mp4"))


def test_the_page_and_its_samples_outlive_the_server(page, model, tmp_path):
    other = shutil.copytree(model / "model", tmp_path / "other") / "model.json"
    other.write_text(json.dumps(json.loads(other.read_text()) | {"classes": ["one", "two", "three"]}))
    folder = tmp_path / "samples"
    with server_process(model, folder) as (url, process):
        page.goto(url)
        start_camera(page)
        expect(page.locator("#basis")).to_contain_text("%")
        process.send_signal(signal.SIGSTOP)
        expect(page.locator("#notice")).to_contain_text("The server does not answer")
        expect_no_reading(page)
        process.send_signal(signal.SIGCONT)
        expect(page.locator("#basis")).to_contain_text("%")
        expect(page.locator("#notice")).to_be_hidden()

    page.click("#save")
    label(page, "Ann", "anger")
    expect(page.locator("#saving .notice")).to_contain_text("The browser keeps this sample")
    expect_no_reading(page)
    with server_process(other, folder, urlsplit(url).port):
        expect(page.locator("#tally")).to_have_text("1 clip of 1 speaker")
        expect(page.locator("#basis")).to_contain_text("%")
        expect(page.locator("tbody th")).to_have_text(["one", "two", "three"])
        expect(page.locator("#reading")).not_to_contain_text("NaN")
    assert filed(folder) == ["Ann/anger"]


def test_a_sample_that_was_not_taken_survives_a_reload_and_is_then_forgotten(page, clip, saved):
    play_to_the_end(page, clip)
    page.click("#save")
    page.route("**/api/samples", lambda route: route.abort(), times=1)
    label(page, "Ann", "anger")
    expect(page.locator("#saving .notice")).to_contain_text("The browser keeps this sample")
    page.reload()
    expect(page.locator("#tally")).to_have_text("1 clip of 1 speaker")
    expect(page.locator("#saving")).to_be_hidden()
    assert filed(saved) == ["Ann/anger"]
    assert page.evaluate("import('./kept.js').then(({ kept }) => kept())") == []


def test_discarding_a_slow_save_removes_it_and_leaves_the_next_alone(page, clip, saved):
    play_to_the_end(page, clip)
    held = []
    page.click("#save")
    page.route("**/api/samples", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/samples"):
        label(page, "Ann", "anger")
    page.click("#saving [data-close]")
    page.click("#save")
    page.fill("[name=speaker]", "Bo")
    with page.expect_response("**/api/samples/check"):
        held[0].continue_()
    assert filed(saved) == []
    expect(page.locator("[name=speaker]")).to_have_value("Bo")
    label(page, "Bo", "fear")
    expect(page.locator("#samples button")).to_contain_text(["Bo · fear"])
    assert filed(saved) == ["Bo/fear"]


def test_a_moment_that_training_would_not_count_is_flagged_before_it_is_labelled(page, clip, tmp_path):
    play_to_the_end(page, clip)
    page.click("#save")
    label(page, "Ann", "anger")
    expect(page.locator("#lacking")).to_contain_text("two emotions")

    def warning(text):
        page.click("#save")
        expect(page.locator("#saving .notice")).to_contain_text(text)
        page.keyboard.press("Escape")

    warning("already saved, as Ann · anger")
    play_to_the_end(page, write_media(tmp_path / "silence.wav", np.zeros(RATE)))
    warning("no voice and no face")
    play_to_the_end(page, clip)
    warning("already saved")
