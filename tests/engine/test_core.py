import pytest

from tallyard.ledger.state import IDS_KEPT
from tests.support.rounds import GPU, PPU, Pool, claim, node, release


@pytest.fixture
def pool():
    return Pool()


def test_a_bind_gives_amounts_in_base_units_in_either_notation(pool):
    pool.node("n", "cpus:4; mem:2048; ports:[80-90]")
    bind = pool.claim("a", {"cpu": "500m", "memory": "1Gi", "disk": 0}).one("bind")
    assert bind["resources"] == {"cpu": 0.5, "memory": 2**30}
    assert (bind["role"], bind["tier"], bind["basis"], bind["attempt"]) == ("*", "firm", "share", 1)


def test_priority_goes_before_arrival_and_small_claims_may_pass(pool):
    pool.send(
        claim("first", {"cpu": 2}),
        claim("huge", {"cpu": 9}, priority=9),
        claim("urgent", {"cpu": 2}, priority=1),
        claim("small", {"cpu": 1}),
    )
    assert pool.node("n", {"cpu": 3}).claims("bind") == ["urgent", "small"]


def test_selectors_and_taints_choose_the_node(pool):
    taints = [{"key": "ppu", "effect": "NoSchedule"}]
    pool.send(
        node("plain", {"cpu": 1}), node("special", {"cpu": 1}, labels={"k": "v"}, taints=taints)
    )
    pool.claim("a", {"cpu": 1}, selector={"k": "v"}).one("pending", reason="constraints")
    tolerant = {
        "selector": {"k": ["u", "v"]},
        "tolerations": [{"key": "ppu", "operator": "Exists"}],
    }
    pool.claim("b", {"cpu": 1}, **tolerant).one("bind", node="special")


def test_a_port_is_never_shared(pool):
    pool.node("n", {"ports": [[80, 82]]})
    pool.claim("a", {"ports": [[80, 81]]}).one("bind")
    pool.claim("b", {"ports": [[81, 82]]}).one("pending")
    pool.release("a").one("bind", claim="b")


def test_fractions_do_not_add_up_across_devices(pool):
    pool.node("n", {GPU: 2})
    assert pool.send(*(claim(name, {GPU: 0.6}) for name in "abc")).claims("pending") == ["c"]
    pool.claim("d", {GPU: 0.4}).one("bind")


def test_a_ppu_count_that_is_not_allowed_is_rejected_with_those_that_are(pool):
    assert "1, 2, 4, 8, 16" in pool.claim("a", {PPU: 3}).one("reject", claim="a")["reason"]


def test_a_repeated_claim_is_ignored_and_a_changed_one_rejected(pool):
    pool.node("n", {"cpu": 4})
    pool.claim("a", {"cpu": 1})
    assert pool.claim("a", "cpus:1", tier="firm", id="again") == []
    assert "resources" in pool.claim("a", {"cpu": 2}).one("reject")["reason"]
    pool.send(release("a"), claim("a", {"cpu": 2})).one("bind", attempt=1)


def test_an_id_is_remembered_for_a_hundred_thousand_valid_events():
    pool = Pool(restore=False)
    pool.send(claim("a", {"cpu": 1}, id="once"), release("a"))
    for number in range(IDS_KEPT - 1):
        pool.ledger.remember_id(str(number))
        pool.follower.remember_id(str(number))
    assert pool.claim("a", {"cpu": 1}, id="once") == []
    pool.send({"type": "tick", "id": "one more"})
    assert pool.claim("a", {"cpu": 1}, id="once").kinds == ["pending"]


def test_a_rejected_event_does_not_use_its_id_up(pool):
    assert pool.send(claim("a", {PPU: 3}, id="x"), claim("a", {PPU: 2}, id="x")).kinds == [
        "reject",
        "pending",
    ]


def test_a_revoked_claim_keeps_its_resources_and_is_reminded(pool):
    pool.node("n", {"cpu": 1})
    pool.claim("a", {"cpu": 1})
    drain = {"type": "node_drain", "node": "n", "evict": True}
    pool.send(drain, time=5).one("revoke", reason="drain", deadline=30_005)
    assert pool.send(node("n", {"cpu": 1}), claim("b", {"cpu": 1})).kinds == ["pending"]
    assert pool.tick(30_004) == []
    assert pool.engine.next_due() == 30_005
    pool.tick(30_005).one("revoke", claim="a", deadline=30_005)
    pool.release("a").one("bind", claim="b")


def test_a_failed_device_is_taken_out_until_it_is_healthy(pool):
    pool.node("n", {GPU: 1})
    pool.claim("a", {GPU: 1})
    health = {"type": "device_health", "node": "n", "resource": GPU, "device": 0}
    pool.send(health | {"healthy": False}).one("revoke", reason="device_failed")
    assert pool.send(release("a"), node("n", {GPU: 1}), claim("b", {GPU: 1})).kinds == ["pending"]
    pool.send(health | {"healthy": True}).one("bind", claim="b")


def test_a_node_that_shrinks_revokes_nothing_and_gives_no_more(pool):
    pool.node("n", {"cpu": 4, "memory": 2})
    pool.claim("a", {"cpu": 3})
    assert pool.node("n", {"cpu": 2, "memory": 2}) == []
    assert pool.send(claim("b", {"cpu": 0.001}), claim("c", {"memory": 1})).claims("bind") == ["c"]


def test_adoption_needs_no_room_but_a_known_node(pool):
    pool.claim("a", {"cpu": 9}, adopt={"node": "n"}).one("reject")
    pool.claim("b", {"cpu": 9}, adopt={"node": "n", "wait": True}).one("pending")
    pool.node("n", {"cpu": 1}).one("bind", claim="b", adopted=True)


@pytest.mark.parametrize(
    ("settings", "chosen"),
    [
        ({"placement": "binpack", "weights": {"cpu": 5}}, "busy-cpu"),
        ({"placement": "binpack", "weights": {"memory": 5}}, "busy-memory"),
        ({"placement": "spread"}, "idle"),
    ],
)
def test_binpack_and_spread_follow_their_weights(settings, chosen):
    pool = Pool(**settings)
    pool.send(
        *(node(name, {"cpu": 8, "memory": 8}) for name in ("busy-cpu", "idle", "busy-memory"))
    )
    for name in ("cpu", "memory"):
        pool.claim(name, {name: 4}, adopt={"node": f"busy-{name}"})
    pool.claim("a", {"cpu": 1, "memory": 1}).one("bind", node=chosen)


def test_time_never_goes_back_and_commands_are_numbered_without_a_gap(pool):
    first, second = pool.claim("a", {"cpu": 1}, time=50), pool.node("n", {"cpu": 1}, time=20)
    assert [(each["seq"], each["time"]) for each in first + second] == [(1, 50), (2, 50)]


def test_a_victim_in_prebind_stays_until_revoked_claims_are_out_of_the_way(pool):
    pool.node("n", {"cpu": 4})
    pool.claim("old", {"cpu": 2})
    pool.send({"type": "node_drain", "node": "n", "evict": True}, node("n", {"cpu": 4}))
    pool.claim("soft", {"cpu": 2}, tier="lent", prebind=True).one("prebind")
    assert pool.claim("big", {"cpu": 4}, priority=5).kinds == ["pending"]
    commands = pool.release("old")
    assert commands.claims("unreserve") == ["soft"] and commands.claims("bind") == ["big"]


def test_an_adopted_claim_is_evicted_by_a_later_event_of_its_round():
    def adopted(name, device):
        return claim(name, {GPU: 1}, adopt={"node": "n", "devices": {GPU: [device]}})

    pool = Pool()
    pool.node("n", {GPU: 4})
    failure = {"type": "device_health", "node": "n", "resource": GPU, "device": 0, "healthy": False}
    assert pool.send(adopted("a", 0), adopted("b", 1), failure).claims("revoke") == ["a"]
    drain = {"type": "node_drain", "node": "n", "evict": True}
    assert pool.send(adopted("c", 2), drain, adopted("d", 3)).claims("revoke") == ["b", "c"]


def test_an_invalid_event_with_a_seen_id_is_ignored():
    pool = Pool()
    pool.node("n", {"cpu": 1}, id="once")
    assert pool.claim("a", {"cpu": -1}, id="once") == []
