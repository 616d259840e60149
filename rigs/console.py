"""A console process, and a browser to open it in."""

import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, sync_playwright

from rigs.checkout import TALLYARD

_FLAGS = [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync",
]  # fmt: skip


@contextmanager
def console_process(*arguments: object) -> Iterator[tuple[str, subprocess.Popen[str]]]:
    """Yields the address of a `tallyard console`, once it serves."""
    command = [*TALLYARD, "console", "--web-port=0", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            line = process.stdout.readline()
            if not line:
                raise RuntimeError(f"the console ended with status {process.wait()}")
            yield line.split()[-1], process
        finally:
            process.kill()


@contextmanager
def chromium(program: str) -> Iterator[Browser]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        try:
            yield browser
        finally:
            browser.close()
