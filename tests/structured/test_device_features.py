"""Taints, partitions, shared capacity and a device's own nodes. Every round is also audited."""

import random

import pytest

from tallyard.model.commands import Bind, Pending, Reject, Revoke
from tests.support.device_pool import ATTRIBUTES, DRIVER, DevicePool, device, given, request, wish

REPAIR = {"key": "repair", "effect": "NoSchedule"}
CARD = {"card": {"memory": "80Gi"}}


def part(name, gibibytes):
    return device(name, size=gibibytes) | {"counters": {"card": {"memory": f"{gibibytes}Gi"}}}


def sized(gibibytes):
    return request("r", 1, f"{ATTRIBUTES}.size == {gibibytes}")


def shared(name, whole="96Gi", **policy):
    policies = {"policies": {"memory": policy}} if policy else {}
    return {"name": name, "shared": True, "capacity": {"memory": whole}} | policies


def of_memory(amount, name="r"):
    return request(name, capacity=[{"name": "memory", "amount": amount}])


def ask(pool, name, *requests, **fields):
    return pool.claim(name, wish(name, *requests), **fields)


def test_a_tainted_device_needs_a_toleration_until_the_taint_is_lifted():
    pool = DevicePool()
    pool.node("n", [device(name) | {"taints": [REPAIR]} for name in "ab"])
    assert type(ask(pool, "plain", request())) is Pending
    tolerant = request(tolerations=[{"key": "repair", "operator": "Exists"}])
    assert given(ask(pool, "tolerant", tolerant)) == ["a"]
    [bind] = pool.slice("n", [device("a"), device("b")], node="n")
    assert (bind.claim, given(bind)) == ("plain", ["b"])


def test_a_blocked_device_goes_to_nobody():
    pool = DevicePool()
    pool.node("n", [device("a") | {"blocked": "why"}])
    assert type(ask(pool, "c", request(tolerations=[{"operator": "Exists"}]))) is Pending


@pytest.mark.parametrize("apart", [False, True], ids=["one slice", "counters apart"])
def test_partitions_draw_on_one_counter(apart):
    pool, parts = DevicePool(), [part("whole", 80), part("h0", 40), part("h1", 40)]
    if apart:
        pool.node("n", parts, slice_count=2)
        assert type(ask(pool, "half", sized(40))) is Pending
        [half] = pool.slice("c", [], node="n", device_pool="n", slice_count=2, counters=CARD)
    else:
        pool.node("n", parts, counters=CARD)
        half = ask(pool, "half", sized(40))
    assert given(half) == ["h0"]
    assert type(ask(pool, "whole", sized(80))) is Pending
    assert given(ask(pool, "other", sized(40))) == ["h1"]
    assert pool.release("half") == []
    assert given(*pool.release("other")) == ["whole"]


def test_one_claim_gets_partitions_that_fit_together():
    pool = DevicePool()
    pool.node("n", [part("whole", 80), part("h0", 40), part("h1", 40)], counters=CARD)
    assert type(ask(pool, "three", request("r", 3))) is Pending
    assert given(ask(pool, "two", request("r", 2))) == ["h0", "h1"]


def test_devices_of_different_nodes_draw_on_one_counter():
    pool = DevicePool()
    for name in "ab":
        pool.node(name, 0)
    parts = [part(name, 40) | {"node": name} for name in "ab"] + [part("both", 80)]
    pool.slice("span", parts, all_nodes=True, counters=CARD)
    on_b = [[[{"key": "metadata.name", "operator": "In", "values": ["b"], "field": True}]]]
    assert given(ask(pool, "half", sized(40), affinity=on_b)) == ["b"]
    assert type(ask(pool, "whole", sized(80))) is Pending
    assert ask(pool, "other", sized(40)).node == "a"


def test_shares_fill_the_fullest_device_and_count_as_fractions():
    pool = DevicePool()
    pool.node("n", [shared("a"), shared("b")])
    sizes = {"p": "48Gi", "q": "72Gi", "r": "24Gi", "s": "48Gi"}
    assert [given(ask(pool, n, of_memory(size)))[0] for n, size in sizes.items()] == [*"abba"]
    assert pool.engine.ledger.roles["*"].used[DRIVER] == 2000
    assert type(ask(pool, "late", of_memory("1"))) is Pending
    assert given(*pool.release("r")) == ["b"]


@pytest.mark.parametrize(
    ("policy", "asked", "consumed"),
    [
        ({}, None, "96Gi"),
        ({"default": "8Gi"}, None, "8Gi"),
        ({"values": ["8Gi", "32Gi"]}, "9Gi", "32Gi"),
        ({"values": ["8Gi", "32Gi"]}, "33Gi", None),
        ({"min": "8Gi"}, "1Gi", "8Gi"),
        ({"min": "2Gi", "step": "4Gi"}, "7Gi", "10Gi"),
        ({"min": "2Gi", "step": "4Gi", "max": "9Gi"}, "7Gi", None),
        ({}, "97Gi", None),
    ],
)
def test_a_request_is_rounded_up_by_the_policy(policy, asked, consumed):
    pool = DevicePool()
    pool.node("n", [shared("a", **policy)])
    answer = ask(pool, "c", of_memory(asked) if asked else request())
    got = answer.allocations[0].devices[0].consumed[0].amount if type(answer) is Bind else None
    assert got == consumed


def test_requests_share_a_device_unless_its_attribute_must_differ():
    pool = DevicePool()
    pool.node("n", [shared(name) | device(name, port=n) for n, name in enumerate("ab")])
    two = of_memory("8Gi", "x"), of_memory("8Gi", "y")
    assert given(ask(pool, "same", *two)) == ["a", "a"]
    differ = [{"match_attribute": f"{DRIVER}/port", "distinct": True}]
    assert given(pool.claim("apart", wish("apart", *two, constraints=differ))) == ["a", "b"]


def test_a_slice_that_names_its_class_is_in_no_other():
    pool = DevicePool()
    pool.node("n", 2, device_class="own")
    pool.slice("other", [device("x")], node="n")
    assert type(ask(pool, "two", request("r", 2))) is Pending
    assert type(ask(pool, "three", request("r", 3, device_class="own"))) is Pending
    assert given(ask(pool, "own", request("r", 2, device_class="own"))) == ["d0", "d1"]


def test_devices_that_need_attaching_come_last_and_may_bind_to_their_node():
    pool, slow = DevicePool(), {"needs_attaching": True, "binds_to_node": True}
    pool.node("n", 0)
    pool.slice("a", [device("slow") | slow], all_nodes=True)
    pool.slice("b", [device("ready")], all_nodes=True)
    first, second = ask(pool, "first", request()), ask(pool, "second", request())
    assert (given(first), first.allocations[0].node_selector) == (["ready"], None)
    assert second.allocations[0].node_selector[0][0].values == ("n",)


def test_revoking_frees_just_the_capacity_that_is_needed():
    pool = DevicePool()
    pool.node("n", [shared("a")])
    for name in "pqr":
        ask(pool, name, of_memory("32Gi"), tier="lent")
    answers = pool.ask("urgent", wish("urgent", of_memory("40Gi")), priority=9)
    victims = [each.claim for each in answers if type(each) is Revoke]
    assert len(victims) == 2
    assert not any(type(each) is Bind for each in pool.release(victims[0]))
    assert type(ask(pool, "sly", of_memory("32Gi"))) is Pending
    assert [each.claim for each in pool.release(victims[1]) if type(each) is Bind] == ["urgent"]


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"counters": {"card": {"memory": "-1"}}}, "below 0"),
        ({"policies": {"memory": {}}}, "`shared`"),
        ({"node": "elsewhere"}, "all_nodes"),
        (shared("a", min="1", step="0"), "step"),
    ],
)
def test_a_bad_device_is_rejected_with_the_cause(fields, named):
    [reject] = DevicePool().node("n", [device("a") | fields])
    assert type(reject) is Reject and named in reject.reason


@pytest.mark.parametrize("seed", range(4))
def test_no_capacity_is_overdrawn_and_nothing_that_fits_waits(seed):
    rng, pool, sizes = random.Random(seed), DevicePool(), {}
    for name in "mn":
        pool.node(name, [shared("a", "16"), shared("b", "16")], cpu=64)
    for number in range(60):
        if sizes and rng.random() < 0.4:
            pool.release(name := rng.choice(sorted(sizes)))
            del sizes[name]
        else:
            name = f"c{number}"
            sizes[name] = rng.randint(1, 12)
            ask(pool, name, of_memory(str(sizes[name])))
        left = {(node, card): 16 for node in "mn" for card in "ab"}
        for name, claim in pool.engine.ledger.claims.items():
            if claim.grant:
                left[claim.grant.node, *given(claim.grant)] -= sizes[name]
        assert min(left.values()) >= 0
        assert all(sizes[name] > max(left.values()) for name in pool.engine.ledger.waiting)
