import random

import pytest

from tallyard.engine import Engine
from tallyard.ledger import snapshot
from tallyard.ledger.restore import restore
from tests.support.rounds import GPU, Pool
from tests.usage.helpers import GI, HOUR, MINUTE, USAGE, owned, report, settle, supply, usage


def test_none_supplies_nothing_and_corrects_nothing():
    pool = owned({"estimator": "none"})
    settle(pool, owner=1)
    assert pool.claim("extra", {"cpu": 1}, tier="scavenged").kinds == ["pending"]
    assert report(pool, 2 * HOUR + MINUTE, owner=16) == []


def test_scavenged_claims_take_no_physical_room_and_no_share():
    pool = Pool(oversubscription={"estimator": "fixed", "resources": "cpus:2;mem:500"})
    pool.node("n1", "cpus:4;mem:1000")
    bind = pool.claim("extra", "cpus:2;mem:500", tier="scavenged", role="a", throttleable=True)
    assert bind.one("bind")["scavenged"] == {"cpu": 2, "memory": 500 * 2**20}
    assert pool.claim("all", "cpus:3;mem:1000", role="b").kinds == ["bind"]
    pool.claim("filler", {"cpu": 1}, role="c")
    pool.claim("b2", {"cpu": 1}, role="b")
    pool.claim("a2", {"cpu": 1}, role="a")
    assert pool.release("filler").claims("bind") == ["a2"]


def test_devices_are_never_scavenged():
    pool = Pool(oversubscription={"estimator": "fixed", "resources": {"cpu": 1, GPU: 1}})
    pool.node("n1", {"cpu": 1, GPU: 1})
    first = pool.claim("a", {"cpu": 0.5, GPU: 1}, tier="scavenged").one("bind")
    assert first["scavenged"] == {"cpu": 0.5}
    assert pool.claim("b", {"cpu": 0.5, GPU: 1}, tier="scavenged").kinds == ["pending"]


def test_supply_starts_at_nothing_and_grows_with_history():
    pool, seen = owned(), []
    for time in range(0, 2 * HOUR + 1, 4 * MINUTE):
        report(pool, time, owner=4)
        seen.append(supply(pool))
    assert seen[0] == 0 and seen[2] < 2
    assert seen == sorted(seen)
    assert 11 < seen[-1] < 12


def test_a_claim_with_no_report_counts_at_its_full_size():
    pool = Pool(oversubscription=USAGE)
    pool.node("n1", {"cpu": 16})
    pool.claim("told", {"cpu": 6}, throttleable=True)
    pool.claim("untold", {"cpu": 10}, throttleable=True)
    settle(pool, told=2)
    assert 2 <= supply(pool) <= 4


@pytest.mark.parametrize(("source", "least", "most"), [("throttleable", 0, 0), ("all", 6, 12)])
def test_whose_idle_part_is_sold(source, least, most):
    pool = Pool(oversubscription=USAGE | {"from": source})
    pool.node("n1", {"cpu": 16})
    pool.claim("strict", {"cpu": 16})
    settle(pool, strict=4)
    assert least <= supply(pool) <= most


def test_memory_is_estimated_only_when_asked_for():
    pools = owned(), owned(USAGE | {"resources": ["cpu", "memory"]})
    for pool in pools:
        settle(pool, owner={"cpu": 4, "memory": 16 * GI})
    assert supply(pools[0], "memory") == 0
    assert 24 * GI <= supply(pools[1], "memory") <= 48 * GI


def test_supply_ends_with_its_owner_even_if_the_name_returns():
    pool = owned()
    now = settle(pool, owner=4)
    pool.release("owner", time=now)
    assert supply(pool) == 0
    pool.claim("owner", {"cpu": 16}, throttleable=True, time=now)
    report(pool, now + MINUTE, owner=0)
    assert supply(pool) == 0


def test_a_node_that_returns_starts_with_no_history():
    pool = owned()
    now = settle(pool, owner=4)
    pool.send({"type": "node_down", "node": "n1"}, time=now)
    pool.node("n1", {"cpu": 16}, time=now)
    pool.claim("owner", {"cpu": 16}, throttleable=True, time=now)
    report(pool, now + MINUTE, owner=4)
    assert supply(pool) == 0


def test_small_changes_do_not_churn_offers_and_a_large_one_rescinds():
    pool, noise = owned(offer_timeout_ms=100 * HOUR), random.Random(1)
    for time in range(0, 6 * HOUR + 1, 4 * MINUTE):
        if time == 4 * HOUR:
            offer = pool.subscribe("f", "a", capabilities=["scavenged"]).one("offer")
        assert report(pool, time, owner=round(noise.uniform(3.95, 4.05), 3)) == []
    assert report(pool, time + MINUTE, owner=12).one("rescind")["offer"] == offer["offer"]


def test_supply_is_withdrawn_on_time_when_reports_stop():
    pool = owned()
    now = settle(pool, owner=4)
    assert pool.engine.next_due() == now + 5 * MINUTE
    pool.tick(now + 5 * MINUTE - 1)
    assert supply(pool) > 0
    pool.tick(now + 5 * MINUTE)
    assert supply(pool) == 0


def test_another_rate_keeps_what_was_learned_and_another_estimator_does_not():
    pool = owned()
    now = settle(pool, owner=4)
    before = supply(pool)
    pool.send({"type": "pool", "oversubscription": USAGE | {"violation_rate": 0.02}}, time=now)
    assert supply(pool) == pytest.approx(before, abs=0.25)
    pool.send({"type": "pool", "oversubscription": {"estimator": "none"}}, time=now)
    assert supply(pool) == 0


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"estimator": "fixed"}, "resources"),
        (USAGE | {"resources": {"cpu": 2}}, "resources"),
        (USAGE | {"violation_rate": 0}, "violation_rate"),
        (USAGE | {"cpu_pressure": 1.5}, "cpu_pressure"),
        (USAGE | {"from": "some"}, "from"),
        ({"estimator": "oracle"}, "'oracle' is not installed"),
        (USAGE | {"controller": "oracle"}, "'oracle' is not installed"),
    ],
)
def test_bad_settings_are_rejected_by_name(setting, named):
    rejection = Pool().send({"type": "pool", "oversubscription": setting}).one("reject")
    assert named in rejection["reason"]


@pytest.mark.parametrize("seed", range(4))
def test_snapshot_and_replay_give_the_same_history_and_supply_stays_in_bounds(seed):
    dice, time, holds, supplied = random.Random(seed), 0, {}, 0
    pool = Pool(oversubscription=USAGE | {"horizon_ms": 5 * MINUTE})
    pool.node("n1", {"cpu": 16})
    for _ in range(120):
        time += dice.choice([0, 15_000, 15_000, MINUTE] * 5 + [6 * MINUTE])
        name = dice.choice("abcd")
        if name not in holds:
            holds[name] = dice.choice([2, 4])
            pool.claim(name, {"cpu": holds[name]}, throttleable=True, time=time)
        elif dice.random() < 0.1:
            del holds[name]
            pool.release(name, time=time)
        else:
            used = {name: dice.randrange(400, 500) / 1000 for name in holds}
            pool.send(usage(time + len(pool.records), **used), time=time)
            assert supply(pool) <= sum(holds.values()) - sum(used.values())
            supplied += supply(pool) > 0
    assert supplied > 20
    saved = snapshot.dump(pool.ledger)
    assert snapshot.dump(restore([], pool.records)["default"]) == saved
    assert snapshot.dump(restore([saved])["default"]) == saved


def test_a_ledger_restored_after_a_spike_lends_no_more_than_an_unbroken_one():
    pool = owned(restore=False)
    time = settle(pool, owner=2)
    saved, since, calm_supply = snapshot.dump(pool.ledger), len(pool.records), supply(pool)
    report(pool, time + MINUTE, owner=15)
    successor = Engine.of(restore([saved], pool.records[since:])["default"])
    report(pool, time + 2 * MINUTE, owner=2)
    last = pool.records[-1]
    assert successor.round(last.time, last.events) == last
    assert supply(pool) < calm_supply - 2
