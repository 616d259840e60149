"""Structured devices through the engine."""

from functools import partial

import msgspec
import pytest

from tallyard.allocation.fit.structured import DeviceSolver
from tallyard.model.commands import Bind, Pending, Reject, Revoke
from tallyard.model.structured import DeviceClaim
from tests.support.device_pool import ATTRIBUTES, DRIVER, device, given, request, wish

FAST = f"{ATTRIBUTES}.fast"


def kinds(commands):
    return [(type(command), command.claim) for command in commands]


def test_a_device_is_given_once_and_comes_back_on_release(pool):
    pool.node("n", 2)
    assert given(pool.claim("a", wish("a", request(count=2)))) == ["d0", "d1"]
    assert pool.claim("b", wish("b", request())).reason == "capacity"
    assert kinds(pool.release("a")) == [(Bind, "b")]


def test_seventeen_claims_in_one_round_get_sixteen_different_devices(pool):
    pool.node("n", 16)
    claims = [
        {"type": "claim", "claim": name, "resources": {}, "device_claims": [wish(name, request())]}
        for name in map(str, range(17))
    ]
    binds = [command for command in pool.send(*claims) if isinstance(command, Bind)]
    assert len(binds) == len({given(bind)[0] for bind in binds}) == 16


def test_a_shared_claim_pins_its_users_and_is_freed_with_the_last(pool):
    pool.node("n1", 1, cpu=2)
    shared = wish("shared", request())
    first = pool.claim("a", shared)
    pool.node("n2", 1)
    assert pool.claim("b", shared).allocations == first.allocations
    assert isinstance(pool.claim("c", shared, resources={"cpu": 3}), Pending)
    assert pool.release("a") == []
    [moved] = pool.release("b")
    assert (moved.claim, moved.node) == ("c", "n2")


def test_a_standing_allocation_keeps_its_devices_until_it_is_gone(pool):
    pool.node("n", 1)
    held = {"request": "r", "driver": DRIVER, "device_pool": "n", "device": "d0"}
    event = {"type": "device_allocation", "allocation": {"name": "theirs", "devices": [held]}}
    pool.send(event)
    assert isinstance(pool.claim("a", wish("a", request())), Pending)
    assert given(pool.claim("user", wish("theirs", request()))) == ["d0"]
    assert pool.release("user") == []
    assert kinds(pool.send(event | {"gone": True})) == [(Bind, "a")]


def test_a_waiting_claim_is_woken_by_a_class_and_by_a_slice(pool):
    pool.node("n", 1)
    assert "'npu' does not exist" in pool.claim("a", wish("a", request(device_class="npu"))).detail
    assert kinds(pool.send({"type": "device_class", "name": "npu"})) == [(Bind, "a")]
    assert isinstance(pool.claim("b", wish("b", request())), Pending)
    assert kinds(pool.slice("shared", 1, all_nodes=True)) == [(Bind, "b")]


def test_a_slice_that_is_gone_gives_nothing_more(pool):
    pool.node("n", 2)
    pool.send({"type": "device_slice", "name": "n", "gone": True})
    assert isinstance(pool.claim("a", wish("a", request())), Pending)
    assert pool.engine.ledger.inventory.totals == {}


def test_only_the_newest_generation_counts(pool):
    pool.node("n", 4)
    pool.slice("newer", [device("x")], node="n", device_pool="n", generation=1)
    assert pool.engine.ledger.inventory.totals == {DRIVER: 1000}
    assert isinstance(pool.claim("a", wish("a", request(count=2))), Pending)
    assert given(pool.claim("b", wish("b", request()))) == ["x"]


def test_a_slice_follows_its_node_selector_when_labels_change(pool):
    pool.node("n", 0)
    in_rack = [[{"key": "rack", "operator": "In", "values": ["7"]}]]
    pool.slice("fabric", 1, node_selector=in_rack)
    assert isinstance(pool.claim("a", wish("a", request())), Pending)
    [bind] = pool.node("n", 0, labels={"rack": "7"})
    assert bind.allocations[0].node_selector[0][0].key == "rack"


def test_local_devices_are_used_before_those_that_other_nodes_reach(pool):
    pool.node("n", [device("local")])
    pool.slice("a-fabric", [device("remote")], all_nodes=True)
    assert given(pool.claim("a", wish("a", request()))) == ["local"]


def test_the_first_option_that_can_be_met_wins(pool):
    pool.node("n", [device("d0", fast=True), device("d1", fast=False), device("d2", fast=False)])
    options = [request("two-fast", 2, FAST), request("one-fast", 1, FAST), request("any")]
    bind = pool.claim("a", wish("a", request("plain"), {"name": "r", "first_available": options}))
    served = [(each.request, each.device) for each in bind.allocations[0].devices]
    assert served == [("plain", "d1"), ("r/one-fast", "d0")]


def test_admin_access_reaches_taken_devices_and_takes_none(pool):
    pool.node("n", 2)
    pool.claim("a", wish("a", request()))
    watch = wish("watch", request(all=True, admin_access=True))
    assert given(pool.claim("monitor", watch)) == ["d0", "d1"]
    assert given(pool.claim("b", wish("b", request()))) == ["d1"]


def test_a_failing_selector_holds_the_claim_until_the_device_is_mended(pool):
    pool.node("good", [device("d0", fast=True)])
    pool.node("bad", [device("d0")])
    assert "no such key: 'fast'" in pool.claim("a", wish("a", request("r", 1, FAST))).detail
    [bind] = pool.slice("bad", [device("d0", fast=False)], node="bad")
    assert bind.node == "good"


def test_a_failing_selector_does_not_count_on_a_node_that_is_too_full(pool):
    pool.node("good", [device("d0", fast=True)])
    pool.node("bad", [device("d0")], cpu=1)
    assert isinstance(pool.claim("a", wish("a", request("r", 1, FAST))), Pending)
    assert kinds(pool.ask("filler", selector={}, adopt={"node": "bad"}))[-1] == (Bind, "a")


def test_devices_count_in_a_roles_limit(pool):
    pool.node("n", 4)
    pool.send({"type": "role", "role": "ml", "limit": {DRIVER: 2}})
    assert isinstance(pool.claim("a", wish("a", request(count=2)), role="ml"), Bind)
    assert pool.claim("b", wish("b", request()), role="ml").reason == "limit"
    assert kinds(pool.release("a")) == [(Bind, "b")]


def test_devices_count_in_shares(pool):
    pool.node("n", 4, cpu=100)
    pool.claim("a1", wish("a1", request(count=2)), role="a")
    pool.claim("b1", wish("b1", request()), role="b", resources={"cpu": 5})
    pool.claim("filler", wish("filler", request()))
    pool.claim("a2", wish("a2", request()), role="a")
    pool.claim("b2", wish("b2", request()), role="b")
    assert kinds(pool.release("filler")) == [(Bind, "b2")]


def test_a_revoked_device_goes_to_the_gainer_only_after_its_release(pool):
    pool.node("n", 1)
    pool.claim("low", wish("low", request()), tier="lent")
    shared = wish("shared", request())
    assert kinds(pool.ask("high", shared, priority=1)) == [(Revoke, "low"), (Pending, "high")]
    assert isinstance(pool.claim("friend", shared), Pending)
    assert sorted(command.claim for command in pool.release("low")) == ["friend", "high"]


def test_a_guarantee_of_devices_revokes_a_borrower(pool):
    pool.node("n", 1)
    pool.send({"type": "role", "role": "ml", "guarantee": {DRIVER: 1}})
    assert pool.claim("firm", wish("firm", request()), role="other").reason == "guarantee"
    pool.claim("lent", wish("lent", request()), role="other", tier="lent")
    revoke = pool.ask("owner", wish("owner", request()), role="ml")[0]
    assert (type(revoke), revoke.claim, revoke.reason) == (Revoke, "lent", "guarantee")


def test_a_gang_gets_different_devices_or_none(pool):
    pool.node("n", 3)
    gang = {"name": "g", "size": 2}
    pool.claim("a", wish("a", request(count=2)), gang=gang)
    assert not any(
        isinstance(c, Bind) for c in pool.ask("b", wish("b", request(count=2)), gang=gang)
    )
    binds = pool.slice("n", 4, node="n")
    assert sorted(name for bind in binds for name in given(bind)) == ["d0", "d1", "d2", "d3"]


@pytest.mark.parametrize(
    ("requests", "cause"),
    [
        ([request("a", 2**63 - 1), request("b", 2**63 - 1)], "limit of 32"),
        ([request(count=33)], "limit of 32"),
        ([request(count=-1)], "count"),
        ([request(), request()], "used twice"),
        ([request("r", 1, "device.driver ==")], "does not compile"),
        ([request("r", 1, "1 + 1")], "not a BOOL"),
        ([{"name": "r"}], "device_class"),
    ],
)
def test_a_claim_that_can_never_be_served_is_rejected(pool, requests, cause):
    command = pool.claim("a", wish("a", *requests))
    assert isinstance(command, Reject)
    assert cause in command.reason


PAIRED = [[0, 1, 1, 9], [1, 0, 5, 1], [1, 5, 0, 1], [9, 1, 1, 0]]


def test_links_from_the_slice_decide(pool):
    pool.node("n", 4, topology={"links": PAIRED})
    assert given(pool.claim("a", wish("a", request(count=2)))) == ["d0", "d3"]


def test_links_from_attributes_decide(pool):
    rows = [",".join(map(str, row)) for row in PAIRED]
    pool.node("n", [device(f"d{n}", **{"tallyard.io/links": row}) for n, row in enumerate(rows)])
    assert given(pool.claim("a", wish("a", request(count=2)))) == ["d0", "d3"]


def test_links_from_the_nodes_topology_follow_device_names(pool):
    topology = {"x/ppu": {"links": PAIRED, "names": ["u0", "u1", "u2", "u3"]}}
    pool.send(
        {"type": "node_up", "node": "n", "resources": {"cpu": 8, "x/ppu": 4}, "topology": topology}
    )
    pool.slice("n", [device(f"d{n}", uuid=f"u{(n + 1) % 4}") for n in range(4)], node="n")
    assert given(pool.claim("a", wish("a", request(count=2)))) == ["d2", "d3"]


def test_devices_under_one_pcie_root_go_together(pool):
    root = "resource.kubernetes.io/pcieRoot"
    pool.node("n", [device(f"d{n}", **{root: name}) for n, name in enumerate("abcb")])
    assert given(pool.claim("a", wish("a", request(count=2)))) == ["d1", "d3"]


def test_the_solver_can_refuse_a_set_that_an_empty_node_would_beat(pool):
    pool.node("n", 4, topology={"links": PAIRED})
    ledger = pool.engine.ledger
    claims = (msgspec.convert(wish("pair", request(count=2)), DeviceClaim),)
    solve = partial(DeviceSolver(ledger.inventory).solve, claims, ledger.nodes["n"])
    assert solve(links="best") == solve() is not None
    pool.claim("a", wish("a", request(count=2)))
    assert solve() is not None
    assert solve(links="best") is None
