import json
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlencode

from rigs.console import console_process
from rigs.waiting import wait_for

PHONE = {"width": 375, "height": 667}
CUT_OFF = """() => [...document.querySelectorAll("main *, header *")]
  .filter((each) => !each.closest("svg, details, .ticks"))
  .filter((each) => each.getBoundingClientRect().right > innerWidth)
  .map((each) => each.outerHTML.slice(0, 80))"""


def link(scope, name):
    return scope.get_by_role("link", name=name, exact=True)


@contextmanager
def served(file):
    """Yields the address of a console that has read the file."""
    with console_process(file) as (address, _):
        wait_for(lambda: json.load(urllib.request.urlopen(f"{address}/api/status"))["caught_up"])
        yield address


def visitor(page, address):
    """Makes `visit(view, **fields)`, which opens a link, and returns the main part once drawn."""

    def visit(view, pool="default", **fields):
        page.goto("about:blank")
        page.goto(f"{address}/#/{view}?{urlencode({'pool': pool, **fields})}")
        page.wait_for_selector("main:not([aria-busy]) h1")
        return page.get_by_role("main")

    return visit
