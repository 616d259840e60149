import pytest

from tallyard.formats.events import event_from
from tallyard.history import estimates
from tallyard.history.estimates import estimate_start, estimate_starts
from tallyard.ledger.restore import restore
from tallyard.ledger.snapshot import dump
from tallyard.model.commands import Bind
from tallyard.simulation.closed_loop import ClosedLoop
from tests.support.journals import HOUR, MINUTE, random_rounds, rounds, rows, saved, tallyard
from tests.support.rounds import GPU, claim, node, release

NO_GRACE = {"type": "pool", "grace_ms": 0}
QUEUE = (
    0,
    NO_GRACE,
    node("n1", {GPU: 4}),
    claim("runs", {GPU: 4}, role="ads", max_run_ms=2 * HOUR, priority=9),
    claim("later", {GPU: 4}, role="ads", max_run_ms=HOUR),
    claim("urgent", {GPU: 4}, role="ads", max_run_ms=3 * HOUR, priority=1, prebind=True),
    claim("huge", {GPU: 8}, role="ml"),
)


def ledger_of(*timed):
    return restore((), rounds(*timed))["default"]


def test_limits_give_starts_in_the_order_of_the_line_and_nothing_changes():
    ledger = ledger_of(QUEUE)
    before = dump(ledger)
    found = estimate_starts(ledger)
    assert dump(ledger) == before
    assert {name: (each.place, each.role_place, each.start) for name, each in found.items()} == {
        "urgent": (1, 2, 2 * HOUR),
        "later": (2, 2, 5 * HOUR),
        "huge": (1, 1, None),
    }
    assert found["later"].rests_on.endswith("as expected: 2 at a time limit.")


def test_a_forecast_that_is_told_to_stop_goes_no_further():
    found = estimates.estimates_from(ledger_of(QUEUE), None, 0, should_stop=lambda: True)
    assert [each.start for each in found.values()] == [None] * 3


def test_ends_are_predicted_from_claims_that_have_ended_or_else_not_at_all():
    def pool(user):
        return ledger_of(
            (0, node("n1", {GPU: 1}), claim("first", {GPU: 1}, user="ana")),
            (2**20, release("first"), claim("second", {GPU: 1}, user=user, role=user)),
            (2**20, claim("waits", {GPU: 1}, run_ms=5)),
        )

    assert estimate_start(pool("ana"), "waits").start == 2**21
    assert estimate_start(pool("ana"), "waits", now=2**21 + 5).start == 5 * 2**20
    assert "never to end" in estimate_start(pool("bo"), "waits").rests_on


def test_the_end_of_a_window_and_a_revokes_deadline_count():
    window = {"type": "window", "window": "w", "nodes": ["n1"], "from": 0, "until": HOUR}
    silent = {"type": "pool", "node_timeout_ms": MINUTE}
    closed = ledger_of((0, silent, node("n1", {GPU: 1}), window, claim("a", {GPU: 1})))
    assert estimate_start(closed, "a").start == HOUR
    revoking = ledger_of(
        (0, node("n1", {GPU: 1}), claim("low", {GPU: 1}, tier="lent")),
        (5, claim("high", {GPU: 1}, priority=1)),
    )
    assert estimate_start(revoking, "high").start == 30_005


def test_a_forecast_that_gives_up_falls_back_on_the_plan(monkeypatch):
    monkeypatch.setattr(estimates, "MOST_STEPS", 0)
    found = estimate_starts(ledger_of(QUEUE[:-1], (HOUR, {"type": "tick"})))
    assert [(each.basis, each.start) for each in found.values() if each.start] == [
        ("plan", 2 * HOUR)
    ]
    assert sum("forecast stopped" in each.rests_on for each in found.values()) == 1


def test_with_true_limits_and_no_new_claims_estimates_come_true():
    events = [NO_GRACE, *(node(f"n{n}", {GPU: 8}) for n in range(3))]
    for n in range(40):
        length = (1 + n * 7 % 11) * HOUR
        events.append(claim(f"c{n}", {GPU: 2 ** (n % 4)}, role=f"r{n % 3}", max_run_ms=length))
    loop = ClosedLoop()
    list(loop.step("default", 0, [*map(event_from, events)]))
    found = estimate_starts(loop.engine("default").ledger)
    binds = (each for record in loop.run([]) for each in record.commands if type(each) is Bind)
    assert {name: each.start for name, each in found.items()} == {b.claim: b.time for b in binds}
    assert len(found) > 20


def test_a_stuck_victim_does_not_cut_the_forecast_short():
    ledger = ledger_of(
        (0, {"type": "pool", "grace_ms": 1000, "stuck_ms": 0}, node("n1", {GPU: 2})),
        (0, claim("stuck", {GPU: 1}, max_run_ms=1), claim("long", {GPU: 1}, max_run_ms=9 * HOUR)),
        (1, claim("first", {GPU: 1}, max_run_ms=HOUR), claim("second", {GPU: 1})),
        (MINUTE, {"type": "tick"}),
    )
    assert estimate_start(ledger, "second").start == 10 * HOUR + 2000


@pytest.mark.parametrize("seed", range(4))
def test_any_pool_has_an_estimate_for_each_waiting_claim(seed):
    ledger = restore((), random_rounds(seed, 120))["default"]
    found = estimate_starts(ledger)
    assert found.keys() == ledger.waiting.keys()
    assert all(each.start is None or each.start >= ledger.time for each in found.values())


def test_explain_and_describe_say_when(tmp_path):
    journal = "--journal", saved(tmp_path / "j", rounds(QUEUE))
    for command in (["explain"], ["describe", "claim"]):
        assert rows(tallyard(*command, "later", *journal))[-3:-1] == [
            "place in line 2 of 2 in its role; its role is number 2 of the 2 that wait",
            "estimated start +5h (in 5h)",
        ]
    assert "expected end +2h (in 2h), by its time limit" in rows(
        tallyard("describe", "claim", "runs", *journal)
    )
