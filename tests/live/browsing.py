"""Steps that the browser tests share."""

import base64

import numpy as np
from playwright.sync_api import expect

DEVICES = ["camera", "microphone"]
expect.set_options(timeout=60_000)


def start_camera(page):
    if page.context.browser.browser_type.name == "chromium":
        page.context.grant_permissions(DEVICES)
    page.click("#camera")


def player(page, statement):
    page.locator("#view video").evaluate(f"(video) => {{ {statement} }}")


def play_to_the_end(page, file):
    page.set_input_files("#chooser", file)
    expect(page.locator("#name")).to_have_text(file.name)
    expect(page.locator("#view video")).to_have_js_property("ended", True)


def label(page, speaker, emotion):
    page.fill("[name=speaker]", speaker)
    page.fill("[name=emotion]", emotion)
    page.click("[name=confirm]")


def expect_no_reading(page):
    expect(page.locator("#reading")).not_to_contain_text("%")
    expect(page.locator("#face")).to_be_hidden()
    expect(page.locator("#pace")).to_be_hidden()


def sound_of(moment):
    return np.frombuffer(b"".join(map(base64.b64decode, moment["sound"])), "<i2") / 32768
