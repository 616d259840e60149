"""Time limits, windows, remembered use and elastic gangs, beyond the conformance scenarios."""

import pytest

from tallyard.ledger import past_use, run_times
from tests.support.rounds import Pool, claim, node, release

ONE = {"cpu": 1}


def window(name="w", nodes=("n",), start=10_000, **fields):
    return {"type": "window", "window": name, "nodes": nodes, "from": start, **fields}


def test_a_limit_counts_from_the_bind_and_not_from_the_prebind():
    pool = Pool()
    pool.node("n", ONE)
    pool.claim("a", ONE, prebind=True, max_run_ms=1000)
    pool.ack("a", time=5000).one("bind")
    assert pool.engine.next_due() == 6000
    pool.tick(6000).one("revoke", reason="time_limit")


def test_changing_a_roles_limit_leaves_live_claims_alone():
    pool = Pool()
    pool.role("lab", max_run_ms=5000)
    pool.claim("waits", ONE, role="lab")
    pool.role("lab", max_run_ms=1000)
    pool.node("n", ONE).one("bind")
    assert not pool.tick(4999)
    pool.tick(5000).one("revoke")


def test_extend_covers_the_gang_and_needs_a_live_claim():
    pool, gang = Pool(), {"name": "g", "size": 2}
    pool.node("n", {"cpu": 2})
    pool.send(*(claim(name, ONE, gang=gang, max_run_ms=1000) for name in "ab"))
    pool.send({"type": "extend", "claim": "a", "max_run_ms": 9000})
    assert not pool.tick(8999)
    assert pool.tick(9000).claims("revoke") == ["a", "b"]
    pool.send({"type": "extend", "claim": "nobody", "max_run_ms": 1}).one("reject")


def test_a_claim_with_no_limit_goes_in_a_windows_way_last_and_then_leaves():
    pool = Pool(placement="binpack")
    pool.send(node("n", {"cpu": 2}), node("other", ONE), claim("early", ONE, adopt={"node": "n"}))
    pool.send(window())
    pool.claim("first", ONE).one("bind", node="other")
    pool.claim("second", ONE).one("bind", node="n")
    assert pool.tick(10_000).claims("revoke") == ["second"]


def test_a_pending_names_the_window():
    pool = Pool()
    pool.send(node("n", ONE), window("firmware"))
    assert "firmware" in pool.claim("a", ONE, max_run_ms=60_000).one("pending")["detail"]
    assert "firmware" in pool.claim("b", ONE, time=10_000).one("pending")["detail"]


def test_bookings_of_two_roles_may_not_overlap_and_maintenance_wins():
    pool = Pool()
    pool.send(node("n", ONE), window("ml", role="ml", until=20_000))
    assert "'ml'" in pool.send(window("web", role="web", start=19_999)).one("reject")["reason"]
    assert not pool.send(window("web", role="web", start=20_000), window("repair", until=15_000))
    pool.claim("a", ONE, role="ml", time=10_000).one("pending")
    pool.tick(15_000).one("bind", basis="reservation")
    pool.tick(20_000).one("revoke", reason="drain")


def test_removing_a_window_ends_it_but_not_a_drain():
    pool = Pool()
    pool.send(node("n", ONE), window(start=0), {"type": "node_drain", "node": "n"})
    pool.claim("a", ONE)
    assert not pool.send({"type": "window", "window": "w", "gone": True})
    pool.send({"type": "node_undrain", "node": "n"}).one("bind")


def test_remembered_use_is_the_mean_halved_each_half_life():
    pool = Pool(fairness_half_life_ms=64_000)
    pool.send(node("n", {"cpu": 8}), claim("a", {"cpu": 8}, role="lab/x"))
    pool.release("a", time=64_000)
    for time, expected in ((64_000, 4000), (128_000, 2000), (256_000, 500)):
        pool.tick(time)
        remembered = pool.ledger.past_use.by_role["lab"]["cpu"] >> past_use.BITS
        assert remembered == pytest.approx(expected, rel=0.02)


def test_ever_new_roles_and_users_do_not_grow_memory(monkeypatch):
    monkeypatch.setattr(past_use, "ENDED_ROLES_KEPT", 8)
    monkeypatch.setattr(run_times, "KEYS_KEPT", 16)
    pool = Pool(fairness_half_life_ms=10**9)
    pool.send(node("n", {"cpu": 100}), claim("hog", {"cpu": 99}, role="hog"))
    for number in range(60):
        new = claim(f"c{number}", ONE, role=f"r{number}", user=f"u{number}")
        pool.send(release(f"c{number - 1}"), release("hog"), new, time=10**6 + number * 1000)
    assert "hog" in pool.ledger.past_use.by_role
    assert len(pool.ledger.past_use.by_role) < 20
    assert len(pool.ledger.run_times.save()) < 40


def test_a_guess_comes_from_the_users_runs_and_never_from_run_ms():
    pool = Pool()
    pool.node("n", {"cpu": 8})
    pool.send(claim("a", ONE, user="ann", run_ms=7), claim("b", ONE, user="bo"))
    assert pool.ledger.claims["a"].guess_ms is None
    pool.release("a", time=4096)
    pool.release("b", time=65_536)
    pool.send(claim("a", ONE, user="ann"), claim("b", {"cpu": 2}, user="bo"), time=65_536)
    assert [pool.ledger.claims[name].guess_ms for name in "ab"] == [4096, 65_536]


def test_an_elastic_gang_outlives_a_lost_node_until_it_would_be_too_small():
    pool, gang = Pool(), {"name": "g", "size": 2, "max": 3}
    pool.send(*(node(f"n{i}", ONE) for i in range(3)))
    binds = pool.send(*(claim(f"m{i}", ONE, gang=gang) for i in range(3))).of("bind")
    assert sorted(bind["rank"] for bind in binds) == [0, 1, 2]
    assert "max of 3" in pool.claim("m3", ONE, gang=gang).one("reject")["reason"]
    assert len(pool.send({"type": "node_down", "node": "n0"}).of("revoke")) == 1
    assert len(pool.send({"type": "node_down", "node": "n1"}).of("revoke")) == 2


def test_a_later_member_has_its_gangs_extended_limit():
    pool, fields = Pool(), {"gang": {"name": "g", "size": 2}, "max_run_ms": 1000}
    pool.send(node("n", {"cpu": 2}), claim("a", ONE, **fields))
    pool.send({"type": "extend", "claim": "a", "max_run_ms": 9000})
    pool.claim("b", ONE, **fields)
    assert pool.engine.next_due() == 9000


def test_a_booking_sent_again_evicts_no_guest():
    pool, booking = Pool(), window(start=0, role="ml", evict=True)
    pool.send(node("n", ONE), booking)
    pool.claim("guest", ONE, tier="lent").one("bind")
    assert not pool.send(booking | {"until": 50_000})


def test_nobody_is_revoked_for_a_claim_that_a_window_would_then_keep_out():
    pool = Pool()
    pool.send(node("n", ONE), claim("low", ONE, tier="lent"))
    pool.send(window(start=100_000))
    assert pool.claim("urgent", ONE, priority=1, max_run_ms=60_000).kinds == ["pending"]


def test_claims_with_no_limit_keep_out_of_a_windows_way_as_gangs_and_when_they_revoke():
    pool, gang = Pool(), {"name": "g", "size": 2, "same": "rack"}
    pool.send(
        node("other", {"cpu": 4}, labels={"rack": "b"}), node("n", {"cpu": 2}, labels={"rack": "a"})
    )
    pool.send(window(start=100_000))
    binds = pool.send(*(claim(name, ONE, gang=gang) for name in "ab")).of("bind")
    assert [bind["node"] for bind in binds] == ["other"] * 2
    pool.send(*(claim(name, {"cpu": 2}, tier="lent") for name in ("safe", "doomed")))
    assert pool.claim("urgent", {"cpu": 2}, priority=1).claims("revoke") == ["safe"]
