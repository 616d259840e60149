import pytest

from tallyard.model.events import Resume
from tests.support.rounds import GPU, Pool, node


@pytest.fixture
def pool():
    pool = Pool()
    pool.node("n", {GPU: 4})
    pool.claim("a", {GPU: 4}, prebind=True).one("prebind", attempt=1)
    return pool


def test_a_good_ack_brings_the_bind_and_others_are_ignored(pool):
    assert pool.ack("a", attempt=2) + pool.ack("a", step="bind") + pool.ack("unknown") == []
    pool.ack("a").one("bind", attempt=1)
    assert pool.ack("a") + pool.ack("a", ok=False) == []


def test_retries_double_up_to_a_minute(pool):
    now, delays = 0, []
    for attempt in range(1, 9):
        due = pool.ack("a", ok=False, attempt=attempt, time=now).one("unreserve")["retry_at"]
        assert pool.tick(due - 1) == []
        pool.tick(due).one("prebind", attempt=attempt + 1)
        now, delays = due, [*delays, (due - now) // 1000]
    assert delays == [1, 2, 4, 8, 16, 32, 60, 60]


def test_a_retry_goes_to_another_node(pool):
    pool.send(node("larger", {GPU: 8}))
    pool.tick(30_000).one("unreserve", reason="timeout")
    pool.tick(31_000).one("prebind", node="larger")


def test_time_without_an_owner_does_not_count_against_a_prebind(pool):
    pool.tick(10_000)
    assert pool.round([Resume()], time=500_000) == []
    assert pool.engine.next_due() == 520_000
    pool.tick(520_000).one("unreserve", reason="timeout")


def test_a_release_during_prebind_unreserves(pool):
    pool.release("a").one("unreserve", reason="released")
    assert not pool.ledger.claims


@pytest.mark.parametrize("kind", [{"type": "node_down"}, {"type": "node_drain", "evict": True}])
def test_a_claim_in_prebind_is_never_revoked_but_waits_again(pool, kind):
    assert pool.send(kind | {"node": "n"}).kinds == ["unreserve"]
    pool.node("other", {GPU: 4}).one("prebind", attempt=2)
