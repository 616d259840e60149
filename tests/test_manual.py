"""Follows the README and the first hour in a real shell, and every link of the manual."""

import os
import re
import shlex
import subprocess
import uuid
from contextlib import suppress

import psutil
import pytest

from rigs.checkout import ROOT
from rigs.waiting import wait_for
from tallyard.kafka.local_broker import BrokerMissing, find_jars, find_java, free_port
from tests.support.needs import program, unavailable

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
ONLY_LOOKS = re.compile(r"tallyard (describe|queue|history|explain) ")


def steps_of(page):
    """Each command, with the lines that the page says it prints."""
    steps = []
    for language, block in re.findall(r"^```(sh|console)\n(.*?)^```", page, re.M | re.S):
        for line in block.splitlines():
            if language == "sh" or line.startswith("$ "):
                steps.append((re.sub(r" +# .*", "", line.removeprefix("$ ")), []))
            else:
                steps[-1][1].append(line)
    return steps


def matches(shown, printed):
    """Whether these are the lines printed, spacing aside. `...` is any text, or any lines."""

    def pattern(line):
        parts = " ".join(line.split()).split("...")
        return r"(.*\n)*" if line == "..." else ".*".join(map(re.escape, parts)) + r"\n"

    text = "".join(" ".join(line.split()) + "\n" for line in printed.splitlines() if line.strip())
    return re.fullmatch("".join(map(pattern, filter(None, shown))), text)


class Terminal:
    """One bash in a stand-in for the checkout. Variables give it ports and folders of its own."""

    def __init__(self, directory):
        for name in (".venv", "examples", "Makefile", "pyproject.toml"):
            (directory / name).symlink_to(ROOT / name)
        self.directory, self.port, self.started = directory, free_port(), set()
        env = {name: value for name, value in os.environ.items() if "TALLYARD_" not in name}
        env |= {
            "TALLYARD_PORT": str(self.port),
            "TALLYARD_BROKERS": f"127.0.0.1:{self.port}",
            "TALLYARD_WEB_PORT": "0",
            "STATE_DIRECTORY": str(directory),
            "TMPDIR": str(directory),
            "COLUMNS": "200",
            # A dry run: `make test` would call this test, and test_set_up.py runs the demo.
            "MAKEFLAGS": "n",
        }
        self.bash = subprocess.Popen(
            [program("bash")], stdin=subprocess.PIPE, text=True, cwd=directory, env=env
        )

    def enter(self, command):
        """Returns the file that the command's output goes to, once the prompt is back."""
        self.still_running()
        output = self.directory / f"{uuid.uuid4().hex}.printed"
        status = output.with_suffix(".status")
        to_output, to_status = shlex.quote(str(output)), shlex.quote(str(status))
        self.bash.stdin.write(f"{{ {command}\n}} </dev/null &>{to_output}; echo $? >{to_status}\n")
        self.bash.stdin.flush()
        code = wait_for(lambda: status.exists() and status.read_text(), command, 200)
        assert code == "0\n", f"{command}\n{output.read_text()}"
        return output

    def follow(self, command, shown):
        """A reader waits for a server's line, and looks again at what is still under way."""
        shown = [
            line.replace(":9092", f":{self.port}").replace(":8066", ":...") for line in shown
        ] or ["..."]
        output = self.enter(command)

        def has_printed():
            nonlocal output
            if command.endswith("&"):
                return matches(["...", *shown, "..."], output.read_text())
            if ONLY_LOOKS.match(command) and not matches(shown, output.read_text()):
                output = self.enter(command)
                return False
            assert matches(shown, output.read_text()), command
            return True

        try:
            wait_for(has_printed, f"the output of {command}")
        finally:
            print(f"$ {command}\n{output.read_text()}")

    def still_running(self):
        """Of all that was seen under the shell: a job's processes outlive their agent."""
        self.started.update(psutil.Process(self.bash.pid).children(recursive=True))
        return psutil.wait_procs(self.started, 0)[1]

    def close(self):
        for process in self.still_running():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.bash.kill()
        self.bash.communicate()


@pytest.fixture
def terminal(tmp_path):
    program("make")
    try:
        find_java(), find_jars()
    except BrokerMissing as error:
        unavailable(str(error))
    if not (ROOT / ".venv/bin/tallyard").exists():
        unavailable("needs the .venv that `make install` makes")
    terminal = Terminal(tmp_path)
    yield terminal
    terminal.close()


def test_the_readme_runs_as_written(terminal):
    steps = steps_of((ROOT / "README.md").read_text())
    assert ("tallyard run --wait -- echo hello", ["...", "hello"]) in steps
    for step in steps:
        terminal.follow(*step)


def test_the_first_hour_runs_as_written_and_leaves_nothing_running(terminal):
    steps = steps_of((ROOT / "docs/first-hour.md").read_text())
    assert any(command == "tallyard audit" and shown for command, shown in steps)
    for step in steps:
        terminal.follow(*step)
    assert terminal.still_running() == []


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_of_the_manual_leads_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text())
    assert set(linked) == {page.name for page in ROOT.glob("docs/*.md")}
