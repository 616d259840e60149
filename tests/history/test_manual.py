"""The manual's examples print what it shows."""

import re
import shlex

import pytest

from tests.support.journals import rows, tallyard
from tests.support.needs import ROOT

EXAMPLES = re.findall(
    r"(?s)```console\n\$ tallyard ([^\n]*)\n(.*?)```", (ROOT / "docs/history.md").read_text()
)


@pytest.mark.parametrize(("command", "shown"), EXAMPLES, ids=[command for command, _ in EXAMPLES])
def test_example(tmp_path, monkeypatch, command, shown):
    monkeypatch.chdir(tmp_path)
    journal = tallyard("simulate", ROOT / "examples/night.jsonl", "--json")
    (tmp_path / "journal.jsonl").write_text(journal)
    assert rows(tallyard(*shlex.split(command))) == rows(shown)
