"""Faults that were reported in other schedulers, each restated in Tallyard's terms."""

import random

import pytest

from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.ledger import snapshot
from tests.support.needs import shared_path
from tests.support.rounds import GPU, PPU, Pool, claim, grouped_links, node, release


def devices(command):
    (numbers,) = command["devices"].values()
    return set(numbers)


@pytest.fixture
def pool():
    return Pool()


def test_a_restart_places_nothing_on_cards_in_use(pool):
    pool.node("n", {PPU: 16})
    pool.claim("a", {PPU: 16})
    pool.claim("b", {PPU: 8}).one("pending")
    restarted = Engine.of(snapshot.load(snapshot.dump(pool.ledger)))
    assert restarted.round(1, [event_from({"type": "tick"})]).commands == ()
    assert restarted.ledger.claims["a"].grant == pool.ledger.claims["a"].grant
    assert list(restarted.ledger.waiting) == ["b"]


def test_claims_of_separate_rounds_get_separate_cards(pool):
    pool.node("n", {GPU: 8})
    sets = [devices(pool.claim(f"c{i}", {GPU: n}).one("bind")) for i, n in enumerate((2, 2, 4))]
    assert sorted(number for numbers in sets for number in numbers) == list(range(8))
    assert pool.claim("late", {GPU: 1}).kinds == ["pending"]


def test_unconfirmed_grants_count_as_used(pool):
    pool.node("n", {PPU: 16})
    answer = pool.send(*(claim(f"c{i}", {PPU: 1}, prebind=True) for i in range(17)))
    assert sorted(min(devices(each)) for each in answer.of("prebind")) == list(range(16))
    assert answer.claims("pending") == ["c16"]


def test_a_failed_bind_returns_cards_and_quota_once(pool):
    pool.node("n", {GPU: 8})
    pool.role("ml", limit={GPU: 4})
    pool.claim("a", {GPU: 4}, role="ml")
    pool.ack("a", ok=False, step="bind").one("unreserve")
    assert pool.release("a") == []
    pool.claim("b", {GPU: 4}, role="ml").one("bind")
    pool.claim("c", {GPU: 1}, role="ml").one("pending", reason="limit")


def test_a_bind_of_unknown_outcome_keeps_its_cards(pool):
    pool.node("n", {GPU: 4})
    pool.claim("a", {GPU: 4}, prebind=True)
    pool.ack("a").one("bind")
    pool.claim("b", {GPU: 4}).one("pending")
    assert pool.tick(3_600_000) == []
    pool.release("a").one("bind", claim="b")


def test_a_node_that_returns_with_its_work_is_not_empty(pool):
    pool.node("n", {GPU: 16})
    held = sorted(devices(pool.claim("a", {GPU: 12}).one("bind")))
    pool.send({"type": "node_down", "node": "n"}).one("revoke", reason="node_lost")
    pool.claim("b", {GPU: 8})
    adoption = claim("a", {GPU: 12}, adopt={"node": "n", "devices": {GPU: held}})
    assert pool.send(node("n", {GPU: 16}), adoption).claims("bind") == ["a"]
    assert devices(pool.claim("c", {GPU: 4}).one("bind")).isdisjoint(held)


def test_a_new_machine_of_an_old_name_starts_empty(pool):
    pool.node("n", {PPU: 16})
    pool.role("ml", limit={PPU: 16})
    pool.claim("a", {PPU: 16}, role="ml")
    pool.send({"type": "node_down", "node": "n"})
    pool.node("n", {PPU: 16})
    pool.claim("b", {PPU: 16}, role="ml").one("bind")


def test_nobody_is_revoked_for_a_gang_that_would_still_not_fit(pool):
    pool.send(node("n1", {PPU: 16}), node("n2", {PPU: 16}))
    pool.send(claim("stays", {PPU: 16}), claim("borrows", {PPU: 16}, tier="lent"))
    pool.role("ml", guarantee={PPU: 32})
    gang = {"name": "g", "size": 2}
    answer = pool.send(*(claim(f"g{i}", {PPU: 16}, role="ml", gang=gang) for i in range(2)))
    assert [(each["type"], each["reason"]) for each in answer] == [("pending", "capacity")] * 2


def test_victims_are_chosen_by_the_shape_needed(pool):
    groups = [0, 1, 2, 3], [4, 5, 6, 7], [8, 9, 10, 11]
    pool.node("n", {GPU: 12}, topology=grouped_links(*groups))

    def runs(name, cards, tier):
        return claim(
            name, {GPU: len(cards)}, tier=tier, adopt={"node": "n", "devices": {GPU: cards}}
        )

    pool.send(runs("linked", groups[0], "lent"), runs("firm", [4, 5, 8, 9], "firm"))
    pool.send(*(runs(f"scattered{card}", [card], "lent") for card in (6, 7, 10, 11)))
    pool.role("ml", guarantee={GPU: 4})
    assert pool.claim("owner", {GPU: 4}, role="ml").claims("revoke") == ["linked"]
    assert devices(pool.release("linked").one("bind")) == set(groups[0])


def test_freed_cards_are_held_against_a_victim_that_comes_back(pool):
    pool.send(node("n", {GPU: 8}), node("cpus", {"cpu": 10}))
    pool.role("ml", guarantee={GPU: 8})
    pool.send(claim("v", {GPU: 8}, tier="lent"), claim("other", {"cpu": 9}, role="ml"))
    pool.claim("p", {GPU: 8}, role="ml").one("revoke", claim="v")
    answer = pool.send(release("v"), claim("v", {GPU: 8}, tier="lent"))
    assert [(each["type"], each["claim"]) for each in answer] == [("bind", "p"), ("pending", "v")]


@pytest.mark.parametrize("weight", [0, -1, 10**7])
def test_weights_that_would_freeze_shares_are_refused(pool, weight):
    assert "weight" in pool.role("a", weight=weight).one("reject")["reason"]


@pytest.mark.parametrize("weight", [0.001, 10**6])
def test_two_roles_that_want_the_whole_pool_do_not_revoke_each_other(pool, weight):
    pool.node("n", {GPU: 8})
    for role in "ab":
        pool.role(role, weight=weight)
    pool.claim("a", {GPU: 8}, role="a", tier="lent")
    assert pool.claim("b", {GPU: 8}, role="b", tier="lent").kinds == ["pending"]


def test_interleaved_gangs_do_not_deadlock(pool):
    pool.send(node("n1", {PPU: 16}), node("n2", {PPU: 16}))
    bound = [
        pool.claim(name, {PPU: 16}, gang={"name": name[0], "size": 2}).claims("bind")
        for name in ("x1", "y1", "x2", "y2")
    ]
    assert list(map(sorted, bound)) == [[], [], ["x1", "x2"], []]
    assert sorted(pool.release("x1", "x2").claims("bind")) == ["y1", "y2"]


def test_a_whole_node_claim_is_not_starved_by_small_ones():
    pool = Pool(starvation_ms=10_000)
    pool.node("n", {PPU: 16})
    pool.send(*(claim(f"s{i}", {PPU: 1}) for i in range(4)))
    pool.claim("large", {PPU: 16})
    for second in range(1, 15):
        events = release(f"s{second - 1}"), claim(f"s{second + 3}", {PPU: 1})
        if pool.send(*events, time=1000 * second).of("bind", claim="large"):
            break
    assert second == 13


@pytest.mark.parametrize("amount", [2**63 - 1, 2**64, -1])
def test_amounts_that_could_overflow_are_refused(pool, amount):
    pool.node("n", {GPU: 8})
    pool.role("ml", limit={GPU: 4})
    assert pool.claim("a", {GPU: amount}, role="ml").kinds == ["reject"]
    assert pool.ledger.roles["ml"].used == {}


def test_an_impossible_claim_does_not_stop_its_role_from_reclaiming(pool):
    pool.node("n", {GPU: 8, "memory": "1Gi"})
    pool.role("ml", guarantee={GPU: 8})
    pool.claim("borrows", {GPU: 8}, tier="lent")
    assert pool.claim("absurd", {GPU: 1, "memory": "4Pi"}, role="ml").kinds == ["pending"]
    pool.claim("valid", {GPU: 8}, role="ml").one("revoke", claim="borrows", reason="guarantee")


def test_fractions_of_several_cards_add_up_in_quota(pool):
    pool.node("n", {GPU: 4})
    pool.role("ml", limit={GPU: 1})
    gang = {"name": "g", "size": 4}
    answer = pool.send(*(claim(f"g{i}", {GPU: 0.5}, role="ml", gang=gang) for i in range(4)))
    assert len(answer) == len(answer.of("pending", reason="limit")) == 4


def test_a_stale_report_evicts_nobody_and_supplies_nothing():
    pool = Pool(oversubscription={"estimator": "usage"})
    pool.node("n", {"cpu": 10, "memory": 100})
    pool.claim("owner", {"cpu": 10, "memory": 10}, throttleable=True)
    for minute in range(130):
        used = {"owner": {"cpu": 1, "memory": 95 if minute == 129 else 5}}
        pool.send({"type": "usage", "node": "n", "claims": used}, time=60_000 * minute)
    assert pool.ledger.nodes["n"].supply
    hour_later = 60_000 * 190
    assert pool.claim("late", {"cpu": 1}, tier="scavenged", time=hour_later).kinds == ["pending"]
    runs = pool.claim("runs", {"memory": 5}, tier="scavenged", time=hour_later)
    assert runs.kinds + pool.tick(hour_later + 60_000).kinds == ["bind"]


def test_single_cards_do_not_break_every_pair(pool):
    pairs = [0, 5], [1, 4], [2, 7], [3, 6]
    pool.node("n", {GPU: 8}, topology=grouped_links(*pairs))
    for number in range(4):
        pool.claim(f"single{number}", {GPU: 1})
    for number in range(2):
        assert sorted(devices(pool.claim(f"pair{number}", {GPU: 2}).one("bind"))) in pairs


def test_the_numa_column_decides_when_all_links_look_alike(pool):
    text = shared_path("data/topologies/rtx4090-8-all-sys-two-numa.txt").read_text()
    pool.node("n", {GPU: 8}, topology={GPU: {"text": text}})
    pool.claim("runs", {GPU: 5}, adopt={"node": "n", "devices": {GPU: [0, 1, 2, 6, 7]}})
    assert devices(pool.claim("pair", {GPU: 2}).one("bind")) == {4, 5}


def test_fractions_leave_no_drift():
    engine, shuffle = Engine("default"), random.Random(1).sample
    engine.round(0, [event_from(node("n", {GPU: 1}))])
    claims = [event_from(claim(str(part), {GPU: part})) for part in (0.1, 0.2, 0.7)]
    releases = [event_from(release(each.claim)) for each in claims]
    for _ in range(10_000 // 3 + 1):
        assert len(engine.round(0, shuffle(claims, 3)).commands) == 3
        assert not engine.ledger.waiting
        engine.round(0, shuffle(releases, 3))
    (bind,) = engine.round(0, [event_from(claim("whole", {GPU: 1}))]).commands
    assert bind.devices == {GPU: (0,)}
