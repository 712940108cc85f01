import os
import shutil
from contextlib import ExitStack

import pytest
from browser.screen import KEEP_NOTICES
from review.stores import serving, write_day

QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")


@pytest.fixture(scope="session")
def browser():
    """For Firefox, set `REGRASP_TEST_FIREFOX` to its path. Firefox 157 needs Playwright 1.58, and fails with 1.66."""
    from playwright.sync_api import expect, sync_playwright

    firefox = os.environ.get("REGRASP_TEST_FIREFOX")
    if not (path := firefox or shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.fail("no chromium is on the PATH. On Debian: apt-get install chromium", pytrace=False)
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        if firefox:
            yield playwright.firefox.launch(channel="moz-firefox", executable_path=path)
        else:
            yield playwright.chromium.launch(executable_path=path, args=[*QUIET, "--disable-gpu", "--no-first-run"])


@pytest.fixture
def visit(browser):
    """Opens an app in a new profile. A script's error, or anything that the page may not load, fails the test."""
    faults = []
    with ExitStack() as stack:

        def open_page(address, reviewer="Ada", autoplay=False):
            context = browser.new_context(base_url=address, viewport={"width": 1280, "height": 800})
            stack.callback(context.close)
            context.add_init_script(
                f"if (location.host) localStorage['regrasp.reviewer'] ??= '\"{reviewer}\"';"
                f"if (location.host) localStorage['regrasp.autoplay'] ??= {str(autoplay).lower()}"
            )
            context.add_init_script(KEEP_NOTICES)
            page = context.new_page()
            page.set_default_timeout(60_000)
            page.on("pageerror", lambda error: faults.append(error.stack or error.message))
            page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
            return page

        yield open_page
    assert faults == []


@pytest.fixture
def serve(tmp_path):
    with ExitStack() as stack:
        yield lambda store, **options: stack.enter_context(serving(store, tmp_path / "exports", **options))


@pytest.fixture(scope="session")
def _day(tmp_path_factory):
    folder = tmp_path_factory.mktemp("day")
    return write_day(folder / "day", folder / "store", size=(96, 64), cameras=("front", "wrist"))


@pytest.fixture
def store(_day, tmp_path):
    return shutil.copytree(_day, tmp_path / "store")


@pytest.fixture
def page(serve, visit, store):
    return visit(serve(store))
