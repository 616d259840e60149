"""Playwright keeps an event loop running, so the browser must not outlive this package."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from rigs.console import chromium
from rigs.waiting import PATIENCE_SECONDS
from tests.console.browser.helpers import served, visitor
from tests.support.needs import program

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


@pytest.fixture(scope="package")
def browser():
    with chromium(program("chromium")) as launched:
        yield launched


@pytest.fixture(scope="package")
def address(scene_file):
    with served(scene_file) as found:
        yield found


@pytest.fixture
def new_page(browser):
    """`new_page(**options)` opens one in a context of its own, which waits as long as `expect`."""
    with ExitStack() as contexts:

        def open_page(**options):
            context = contexts.enter_context(browser.new_context(**options))
            context.set_default_timeout(PATIENCE_SECONDS * 1000)
            return context.new_page()

        yield open_page


@pytest.fixture
def page(new_page):
    """Fails the test if a name became markup, a script failed, or the policy was broken."""
    page, faults = new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", faults.append)
    page.on("dialog", lambda dialog: (faults.append(dialog), dialog.dismiss()))
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    yield page
    injected = page.locator(".injected, u, main img").count()
    page.close()
    assert (faults, injected) == ([], 0)


@pytest.fixture
def visit(page, address):
    return visitor(page, address)
