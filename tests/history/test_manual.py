"""The manual's examples print what it shows."""

import re
import shlex

import pytest

from rigs.checkout import ROOT
from tests.support.journals import rows, tallyard

PAGES = "".join((ROOT / "docs" / page).read_text() for page in ("inspecting.md", "simulation.md"))
EXAMPLES = re.findall(r"(?s)```console\n\$ tallyard ([^\n]*)\n(.*?)```", PAGES)


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=[command for command, _ in EXAMPLES])
def test_example(tmp_path, monkeypatch, command, shown):
    monkeypatch.chdir(tmp_path)
    journal = tallyard("simulate", ROOT / "examples/night.jsonl", "--json")
    records = re.findall(r"^{.*\n", journal, re.M)  # A first run also says that it compiles.
    (tmp_path / "journal.jsonl").write_text("".join(records))
    assert rows(tallyard(*shlex.split(command))) == rows(shown)
