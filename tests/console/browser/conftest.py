"""Playwright keeps an event loop running, so the browser must not outlive this package."""

import json
import urllib.request
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from load.console_rig import chromium, console_process
from tests.support.kafka import PATIENCE_SECONDS, wait_for
from tests.support.needs import program

expect.set_options(timeout=PATIENCE_SECONDS * 500)


@pytest.fixture(scope="package")
def browser():
    with chromium(program("chromium")) as launched:
        yield launched


@pytest.fixture(scope="package")
def address(scene_file):
    with console_process(scene_file) as (served, _):
        wait_for(lambda: json.load(urllib.request.urlopen(f"{served}/api/status"))["caught_up"])
        yield served


@pytest.fixture
def page(browser):
    """Fails the test if a name became markup, a script failed, or the policy was broken."""
    page, faults = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.set_default_timeout(PATIENCE_SECONDS * 500)
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    yield page
    injected = page.locator(".injected, u, main img").count()
    page.close()
    assert (faults, injected) == ([], 0)


@pytest.fixture
def visit(page, address):
    """`visit(view, **fields)` opens a link, and returns the page's main part."""

    def go(view, pool="default", **fields):
        page.goto(f"{address}/#/{view}?{urlencode({'pool': pool, **fields})}")
        return page.get_by_role("main")

    return go
