import shutil

import pytest
from playwright.sync_api import sync_playwright

from scripts.live_pace import OFFLINE_FLAGS


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE_FLAGS)


@pytest.fixture
def page(browser):
    page = browser.new_page()
    yield page
    page.close()
