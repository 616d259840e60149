import pytest

from tallyard.engine import Engine
from tallyard.formats.events import Round, event_from, read_round
from tallyard.formats.json_form import to_json
from tallyard.ledger.invariants import check_ledger
from tallyard.percentiles import percentile
from tallyard.simulation.closed_loop import ClosedLoop
from tallyard.simulation.outcome import Outcome
from tests.support.rounds import GPU, ack, claim, node, release

NODE = node("n", {GPU: 2})
LENDING = [
    NODE,
    {"type": "role", "role": "owner", "guarantee": {GPU: 2}},
    claim("batch", {GPU: 2}, tier="lent", run_ms=100_000),
    claim("service", {GPU: 1}, role="owner", run_ms=5000, time=1000),
]


def rounds(lines):
    return [read_round(to_json(line).decode()) for line in lines]


def story(lines, **manner):
    """What happened after the input, and what was decided: (time, type, claim) for each."""
    loop, given, told = ClosedLoop(**manner), rounds(lines), []
    again = Engine("default")
    for record in loop.run(given):
        assert again.round(record.time, record.events) == record
        check_ledger(loop.engine("default").ledger)
        own = () if any(record.events is found.events for found in given) else record.events
        for message in (*own, *record.commands):
            if (tag := message.__struct_config__.tag) not in ("pending", "offer", "rescind"):
                told.append((record.time, tag, message.claim))
    return told


def test_run_time_counts_from_the_bind():
    lines = [NODE, claim("a", {GPU: 2}, run_ms=10), claim("b", {GPU: 2}, run_ms=7, time=3)]
    assert story([*lines, claim("for ever", {GPU: 1}, time=99)]) == [
        (0, "bind", "a"),
        (10, "release", "a"),
        (10, "bind", "b"),
        (17, "release", "b"),
        (99, "bind", "for ever"),
    ]


def test_prebinds_are_acked_and_a_failed_bind_is_tried_again():
    lines = [NODE, claim("a", {GPU: 1}, prebind=True, run_ms=1500), ack("a", False, "bind")]
    attempt = ["prebind", "ack", "bind"]
    assert [(time, tag) for time, tag, _ in story(lines)] == [
        *((0, tag) for tag in [*attempt, "unreserve"]),
        *((1000, tag) for tag in attempt),
        (2500, "release"),
    ]


@pytest.mark.parametrize(("delay", "stop"), [(0, 1000), (500, 1500), (10**6, 31000), (None, 31000)])
def test_a_revoked_claim_stops_by_its_deadline_and_asks_again(delay, stop):
    assert story(LENDING, resubmit=True, release_after_ms=delay)[1:] == [
        (1000, "revoke", "batch"),
        (stop, "release", "batch"),
        (stop, "claim", "batch"),
        (stop, "bind", "service"),
        (stop + 5000, "release", "service"),
        (stop + 5000, "bind", "batch"),
        (stop + 105_000, "release", "batch"),
    ]


def test_without_resubmit_it_is_gone():
    assert story(LENDING)[-1] == (6000, "release", "service")


@pytest.mark.parametrize(
    "lines",
    [
        [*LENDING[:2], LENDING[2] | {"run_ms": 2000}, LENDING[3]],
        [*LENDING, release("batch") | {"time": 2000}],
    ],
    ids=["ended", "withdrawn"],
)
def test_a_claim_that_ends_in_its_grace_period_does_not_ask_again(lines):
    told = story(lines, resubmit=True, release_after_ms=None)
    assert told[-2:] == [(2000, "bind", "service"), (7000, "release", "service")]


def test_a_name_used_again_is_not_ended_by_the_first_run_time():
    lines = [NODE, claim("a", {GPU: 1}, run_ms=10), release("a"), claim("a", {GPU: 1}, run_ms=50)]
    assert story(lines) == [(0, "bind", "a"), (0, "bind", "a"), (50, "release", "a")]


def test_work_on_a_lost_node_starts_again_elsewhere():
    lines = [NODE, claim("a", {GPU: 1}, run_ms=10, id="once"), node("spare", {GPU: 1})]
    told = story([*lines, {"type": "node_down", "node": "n", "time": 4}], resubmit=True)
    assert told[-2:] == [(4, "bind", "a"), (14, "release", "a")]


def test_offers_that_nobody_answers_do_not_keep_it_running():
    lines = [NODE, {"type": "subscribe", "framework": "f", "roles": ["a"]}]
    assert story([*lines, claim("a", {GPU: 1}, run_ms=200_000)])[-1] == (200_000, "release", "a")


def test_until_and_separate_clocks():
    lines = [NODE, claim("a", {GPU: 1}, run_ms=10), claim("b", {GPU: 1}, run_ms=99)]
    other = {"type": "tick", "pool": "other", "time": 20}
    records = ClosedLoop().run(rounds([*lines, other, other | {"time": 60}]), until=50)
    assert [(record.pool, record.time) for record in records][3:] == [
        ("other", 20),
        ("default", 10),
    ]


def test_the_outcome_counts_waits_and_lost_work():
    loop = ClosedLoop(resubmit=True, release_after_ms=500)
    outcome = Outcome(loop.engine("default").ledger)
    for record in loop.run(rounds(LENDING)):
        outcome.add(record)
    assert outcome.waits == {"firm": [500], "lent": [0, 5000]}
    assert (outcome.revoked, outcome.lost) == ({"guarantee": 1}, {GPU: 2000 * 1500})
    assert [percentile(range(1, 201), percent) for percent in (0, 50, 99, 100)] == [
        1,
        100,
        198,
        200,
    ]


def test_a_loop_runs_on_to_time_limits_and_the_ends_of_windows_and_then_stops():
    closed = {"type": "window", "window": "w", "nodes": ["n1"], "from": 0, "until": 5000}
    limited = {"type": "claim", "claim": "a", "resources": {"cpu": 1}, "max_run_ms": 1000}
    up = {"type": "node_up", "node": "n1", "resources": {"cpu": 1}}
    loop = ClosedLoop(resubmit=True)
    *_, last = loop.run([Round("default", 0, tuple(map(event_from, (up, closed, limited))))])
    assert last.time == 6000 and not loop.engine("default").ledger.claims
