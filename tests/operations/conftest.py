import logging
import os
import socket
import sys
from typing import NamedTuple

import pytest

from tallyard.cli.main import main
from tallyard.cli.output import console


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def mistake(self):
        """The one line of a run that failed."""
        assert self.status != 0, self
        (line,) = self.err.splitlines()
        assert line.startswith("tallyard: ")
        return line.removeprefix("tallyard: ")


@pytest.fixture(autouse=True)
def closed_address(monkeypatch):
    """A port that refuses connections. Commands use it unless a test names a broker."""
    for name in list(os.environ):
        if name.startswith("TALLYARD_") and name != "TALLYARD_TEST_BROKERS":
            monkeypatch.delenv(name)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setenv("TALLYARD_BROKERS", address)
        yield address


@pytest.fixture
def tallyard(monkeypatch, capsys, tmp_path):
    """Runs a command in this process, in a scratch directory, and gives a `Ran`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(logging.root, "handlers", [])
    levels = {logger: logger.level for logger in (logging.root, logging.getLogger("tallyard"))}

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tallyard", *map(str, arguments)])
        capsys.readouterr()
        status = 0
        try:
            main()
        except SystemExit as ending:
            status = ending.code
        with console.capture():
            pass  # What a closed pipe refused would come out with the next command's output.
        return Ran(status, *capsys.readouterr())

    yield run
    logging.captureWarnings(False)
    for logger, level in levels.items():
        logger.setLevel(level)
