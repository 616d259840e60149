"""`drain`, `undrain` and `window`."""

import json
from datetime import UTC, datetime

import pytest

from rigs.kafka import flags
from tallyard.client import BlockingClient
from tests.support.journals import HOUR, rows
from tests.support.rounds import GPU, claim, node

NOON = int(datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp() * 1000)


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        ("--from 02:00 --for 4h", (14, 18)),
        ("--from 13:00 --until 12:30", (1, 24.5)),
        ("--from 2026-03-02T02:00+08:00 --for 90m", (6, 7.5)),
        ("--from +2h --until +1d", (2, 26)),
        ("--for 1h", (0, 1)),
    ],
)
def test_a_period_is_read_forwards(tallyard, monkeypatch, options, hours):
    monkeypatch.setattr("tallyard.cli.window_options.now_ms", lambda: NOON)
    event = json.loads(tallyard("drain", "n1", *options.split(), "--dry-run").out)
    assert (event["from"], event["until"]) == tuple(NOON + each * HOUR for each in hours)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--from soon", "--from 'soon': write 02:00"),
        ("--from 1234", "--from '1234'"),
        ("--for 4", "--for '4': write a length"),
        ("--for 1h --until 02:00", "give --for or --until"),
        ("--from 2020-01-01 --for 1h", "that period ended at 2020-01-01 01:00:00Z"),
    ],
)
def test_a_period_that_is_unclear_or_over_is_refused(tallyard, options, words):
    assert tallyard("drain", "n1", *options.split()).mistake.startswith(words)


def test_drains_and_bookings_from_start_to_end(tallyard, kafka, start_worker):
    def run(*words):
        return tallyard(*words, *flags(kafka))

    def listed():
        found = json.loads(run("window", "list", "--json").out)
        return {each["window"]: each["nodes"] for each in found["windows"]}, found["drained"]

    start_worker()
    with BlockingClient(kafka) as client:
        commands = client.commands()
        client.send(*(node(name, {GPU: 1}) for name in "abc"), claim("job", {GPU: 1}))
        next(iter(commands))
    assert run("drain", "a", "typo").mistake.startswith("pool 'default' has no live node 'typo'")
    assert run("drain", "a").out == "Drained a, until `tallyard undrain`.\n"
    run("drain", "b", "c", "--reason", "new fans", "--name", "fans")
    assert "has no live node 'd'" in run("drain", "b", "d", "--from=+1d", "--name=later").err
    run("window", "book", "demo", "a", "--role=ml", "--from=+1h", "--for=1h")
    clash = run("window", "book", "rival", "a", "--role=ads", "--for=3h").mistake
    assert clash.startswith("the worker rejected window rival") and "books 'a' for role" in clash
    assert listed() == ({"fans": ["b", "c"], "demo": ["a"], "later": ["b", "d"]}, ["a"])
    shown = rows(run("describe", "node", "c").out)
    assert any(row.startswith("fans holds") and row.endswith("b, c new fans") for row in shown)

    assert run("undrain", "a", "b").out.endswith("`tallyard window remove`: later.\n")
    run("window", "remove", "later")
    assert listed() == ({"fans": ["c"], "demo": ["a"]}, [])
    pool = json.loads(run("describe", "pool", "--json").out)
    assert [each["node"] for each in pool["nodes"] if each["drained"]] == ["c"]
