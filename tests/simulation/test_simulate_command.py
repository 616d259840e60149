"""`tallyard simulate`, as a user runs it."""

import json
import re
import subprocess
from itertools import count

from typer.testing import CliRunner

from rigs.checkout import ROOT, TALLYARD
from tallyard.cli import output
from tallyard.cli.simulate import app
from tests.support.rounds import claim, node


def simulate(*arguments, data=None):
    return subprocess.run([*TALLYARD, "simulate", *arguments], input=data, capture_output=True)


def test_each_line_is_answered_before_the_next_is_sent():
    command = [*TALLYARD, "simulate", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def answer(line):
            process.stdin.write(line + b"\n")
            process.stdin.flush()
            record = json.loads(process.stdout.readline())
            return record["pool"], record["seq"], record["time"], record["commands"]

        assert answer(b'{"type":"tick","time":7}') == ("default", 1, 7, [])
        assert answer(b'\n  \n[{"type":"tick","pool":"p","time":3}]') == ("p", 1, 3, [])
        assert answer(b'{"type":"tick","time":2}') == ("default", 2, 7, [])
        for seq, bad in enumerate((b"nonsense", b'{"type":"release","claim":"\xe9"}'), 3):
            *where, (reject,) = answer(bad)
            assert (where, reject["type"]) == (["default", seq, 7], "reject")
        process.stdin.close()
        assert process.wait() == 0


def test_the_summary_names_the_line_of_a_reject_and_keeps_text_as_text(tmp_path):
    name = "[red]\x1b[2J"
    lines = [
        node(name, {"cpu": 4}),
        claim("a", {"cpu": 1}),
        claim(name, {"cpu": 9}),
        {"type": "clam"},
    ]
    (tmp_path / "events").write_text("\r\n\r\n".join(map(json.dumps, lines)), "utf-16", newline="")
    done = simulate(tmp_path / "events")
    shown = [" ".join(line.split()) for line in done.stdout.decode().splitlines()]
    assert (done.returncode, b"\x1b" in done.stdout) == (0, False)
    assert {"claims: 1 placed, 1 waiting", "cpu 1 4 25.0%"} <= {*shown}
    assert any(line.startswith(r"[red]\x1b[2J capacity") for line in shown)
    assert shown[-1] == "7 type: 'clam' is not a type of event; did you mean `claim`?"


def test_a_closed_loop_prints_its_own_rounds_too():
    data = json.dumps([node("n", {"cpu": 1}), claim("a", {"cpu": 1}, run_ms=5)]).encode()
    lines = simulate("-", "--json", "--closed-loop", data=data).stdout.splitlines()
    assert json.loads(lines[1])["events"] == [{"type": "release", "time": 5, "claim": "a"}]


def test_the_documented_closed_loop_prints_what_the_page_says():
    page = (ROOT / "docs/simulation.md").read_text()
    events, shown = re.findall(r"```(?:jsonl|text)\n(.*?)```", page, re.DOTALL)
    done = simulate("-", "--closed-loop", "--resubmit", data=events.encode())
    assert {*shown.splitlines()} <= {*done.stdout.decode().splitlines()}


def test_a_long_run_shows_progress_beside_its_output(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "monotonic", count(step=4).__next__)
    (tmp_path / "events").write_text('{"type": "tick"}\n' * 4)
    done = CliRunner().invoke(app, [str(tmp_path / "events"), "--json"])
    assert [json.loads(line)["seq"] for line in done.stdout.splitlines()] == [1, 2, 3, 4]
    assert done.stderr.startswith("3 rounds, ")


def test_a_missing_file_is_one_line(tmp_path):
    done = simulate(tmp_path / "nothing")
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.decode() == f"tallyard: {tmp_path / 'nothing'}: No such file or directory\n"
