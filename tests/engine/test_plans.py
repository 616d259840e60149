import random

import pytest
from msgspec.structs import replace

from tallyard.formats.events import event_from
from tallyard.model.commands import Bind
from tallyard.model.notes import SetAside
from tallyard.simulation.closed_loop import ClosedLoop
from tests.support.rounds import GPU, Pool, claim, node, release


def busy_pool(nodes):
    pool = Pool(starvation_ms=1000)
    for name in (f"n{number}" for number in range(nodes)):
        pool.send(node(name, {GPU: 4}), claim(f"on-{name}", {GPU: 1}, adopt={"node": name}))
    return pool


def planned_nodes(pool):
    return {name: len(c.plan.seats) for name, c in pool.ledger.planned.items() if c.plan.seats}


@pytest.mark.parametrize(
    ("later", "passes"), [({}, False), ({"priority": 1}, True), ({"role": "owner"}, True)]
)
def test_a_plan_with_no_start_takes_only_higher_priority_and_guaranteed_claims(later, passes):
    pool = busy_pool(1)
    pool.claim("large", {GPU: 4})
    pool.tick(1000)
    role = [{"type": "role", "role": "owner", "guarantee": {GPU: 1}}] * ("role" in later)
    assert bool(pool.send(*role, claim("later", {GPU: 1}, **later)).of("bind")) == passes


def test_of_claims_that_compete_for_nodes_only_the_oldest_has_a_plan():
    pool = busy_pool(4)
    pool.send(*(claim(name, {GPU: 4}, role=name[0]) for name in ("a1", "a2", "b1", "c1")))
    assert pool.engine.next_due() == 1000
    pool.tick(1000)
    assert planned_nodes(pool) == {"a1": 1}


def test_a_gang_gets_enough_nodes_and_an_impossible_claim_none():
    pool = busy_pool(4)
    pool.claim("impossible", {GPU: 8})
    pool.send(*(claim(f"g{i}", {GPU: 4}, gang={"name": "g", "size": 2}) for i in range(2)))
    pool.tick(1000)
    assert planned_nodes(pool) == {"g0": 2}


def test_the_node_is_free_again_when_the_claim_is_withdrawn():
    pool = busy_pool(1)
    pool.claim("large", {GPU: 4})
    pool.tick(1000)
    pool.claim("small", {GPU: 1}).one("pending")
    pool.release("large").one("bind", claim="small")


@pytest.mark.parametrize(("guarantee", "planned"), [(3, {"large": 1}), (5, {})])
def test_an_idle_guarantee_does_not_turn_plans_off(guarantee, planned):
    pool = busy_pool(2)
    pool.role("owner", guarantee={GPU: guarantee})
    pool.claim("large", {GPU: 4}).one("pending", reason="capacity")
    pool.tick(1000)
    assert planned_nodes(pool) == planned


def test_a_claim_that_only_a_guarantee_holds_back_gets_no_node():
    pool = busy_pool(2)
    pool.role("owner", guarantee={GPU: 4})
    pool.claim("large", {GPU: 3}).one("pending", reason="guarantee")
    pool.tick(1000)
    assert planned_nodes(pool) == {}


def test_a_gang_starves_from_its_last_member():
    pool = busy_pool(4)
    for name, time in (("g0", 0), ("g1", 5000)):
        pool.claim(name, {GPU: 4}, time=time, gang={"name": "g", "size": 2})
    assert (planned_nodes(pool), pool.engine.next_due()) == ({}, 6000)
    pool.tick(6000)
    assert planned_nodes(pool) == {"g0": 2}


def test_a_gang_that_fits_in_one_way_only_gets_its_nodes():
    pool = Pool(starvation_ms=1000)
    pool.send(node("six", {"cpu": 6}), node("four", {"cpu": 4}))
    pool.claim("small", {"cpu": 1}, adopt={"node": "four"})
    gang = {"name": "g", "size": 3}
    pool.send(*(claim(f"g{i}", {"cpu": cpu}, gang=gang) for i, cpu in enumerate((3, 3, 4))))
    pool.tick(1000)
    assert planned_nodes(pool) == {"g0": 2}


def test_what_was_held_before_the_node_was_planned_is_still_bound():
    pool = busy_pool(1)
    pool.claim("borrower", {GPU: 3}, tier="lent", priority=-1)
    pool.claim("large", {GPU: 4})
    pool.claim("gainer", {GPU: 1}).one("revoke")
    pool.tick(1000)
    assert pool.release("borrower").claims("bind") == ["gainer"]
    assert pool.release("on-n0", "gainer").claims("bind") == ["large"]


@pytest.mark.parametrize("seed", range(12))
def test_with_true_limits_backfill_never_delays_a_planned_start(seed):
    chance, loop = random.Random(seed), ClosedLoop()
    nodes = [node(f"n{i}", {GPU: 8, "cpu": chance.choice([16, 32])}) for i in range(4)]
    limit = {"type": "role", "role": "a", "limit": {GPU: chance.choice([16, 32])}}
    rounds = [(0, [{"type": "pool", "starvation_ms": 5000, "grace_ms": 0}, limit, *nodes])]
    for number in range(150):
        size, run = chance.choice([1, 1, 1, 2]), chance.choice([2000, 9000, 60_000])
        fields = {"role": chance.choice("ab"), "run_ms": run, "max_run_ms": run}
        fields |= {"gang": {"name": f"j{number}", "size": size}} if size > 1 else {}
        resources = {GPU: chance.choice([1, 1, 2, 4, 8]), "cpu": chance.choice([1, 8])}
        members = [claim(f"j{number}.{rank}", resources, **fields) for rank in range(size)]
        rounds.append((number * 2500, members))
    promised, kept, passed = {}, 0, 0
    events = [("default", time, list(map(event_from, each))) for time, each in rounds]
    for record in loop.run(events):
        for bind in (command for command in record.commands if type(command) is Bind):
            passed += bool(promised.keys() - {bind.claim})
            if bind.claim in promised:
                assert record.time <= promised.pop(bind.claim)
                kept += 1
        # A younger claim's plan gives way to an older one's, so only the oldest's start is sure.
        planned = loop.engine("default").ledger.planned.values()
        oldest = min(planned, key=lambda each: (each.since, each.arrival), default=None)
        if oldest and oldest.plan.seats and oldest.plan.start is not None:
            promised.setdefault(oldest.name, oldest.plan.start)
    assert kept > 3
    assert passed > 5


def test_wrong_guesses_put_a_start_off_only_so_often():
    """Each claim that passes is expected to run for a second, and outlasts the one before."""
    pool = Pool(starvation_ms=0)
    pool.node("n", {"cpu": 2})
    for user in range(40):
        pool.claim("lesson", {"cpu": 1}, user=f"u{user}")
        pool.release("lesson")
    pool.claim("s0", {"cpu": 1}, user="u0")
    pool.claim("large", {"cpu": 2})
    for user in range(1, 40):
        pool.claim(f"s{user}", {"cpu": 1}, user=f"u{user}", time=5000 * user)
        if pool.release(f"s{user - 1}", time=5000 * user + 100).of("bind", claim="large"):
            break
    assert 2 < user < 30


def test_a_plan_leaves_a_node_whose_claim_never_ends():
    pool = Pool(starvation_ms=1000)
    pool.send(node("a", {"cpu": 2}), node("b", {"cpu": 2}))
    pool.claim("for-ever", {"cpu": 1}, adopt={"node": "a"})
    pool.claim("old", {"cpu": 2}, role="other")
    pool.claim("large", {"cpu": 2})
    pool.tick(1000)
    assert list(pool.ledger.claims["large"].plan.seats) == ["a"]
    pool.send(release("old"), claim("young", {"cpu": 1}, adopt={"node": "b"}), time=1500)
    pool.tick(pool.engine.next_due())
    assert list(pool.ledger.claims["large"].plan.seats) == ["b"]


@pytest.mark.parametrize(("backfill", "first"), [("shortest", "brief"), ("arrival", "long")])
def test_the_order_of_those_that_pass_a_starving_claim(backfill, first):
    pool = Pool(starvation_ms=1000, backfill=backfill)
    pool.node("n", {"cpu": 4})
    pool.send(claim("base", {"cpu": 3}, max_run_ms=10**6), claim("ending", {"cpu": 1}))
    pool.claim("large", {"cpu": 4})
    pool.claim("long", {"cpu": 1}, max_run_ms=50_000)
    pool.claim("brief", {"cpu": 1}, max_run_ms=5000)
    assert pool.release("ending", time=2000).claims("bind") == [first]


def test_claims_for_different_nodes_each_have_a_plan():
    pool = Pool(starvation_ms=1000)
    for team in "ab":
        pool.send(node(team, {"cpu": 2}, labels={"team": team}))
        pool.claim(f"on-{team}", {"cpu": 1}, selector={"team": team})
        pool.claim(f"large-{team}", {"cpu": 2}, selector={"team": team})
    pool.tick(1000)
    assert planned_nodes(pool) == {"large-a": 1, "large-b": 1}


def test_a_pending_names_the_plan_that_is_in_the_way():
    pool = busy_pool(1)
    pool.claim("large", {GPU: 4})
    pending = pool.claim("small", {GPU: 1}, time=1000).one("pending", reason="capacity")
    assert "planned for large" in pending["detail"]


def test_nodes_that_the_first_release_set_aside_become_a_plan():
    pool = busy_pool(1)
    pool.claim("large", {GPU: 4})
    note = SetAside(after=pool.ledger.command_seq, claim="large", nodes=("n0",))
    last = pool.records[-1]
    old = replace(
        last, engine=1, seq=last.seq + 1, time=1000, events=(), commands=(), notes=(note,)
    )
    for ledger in (pool.engine, pool.follower):
        ledger.replay(old)
    pool.claim("small", {GPU: 1}, time=1001).one("pending")
    assert pool.release("on-n0", time=1002).claims("bind") == ["large"]


def test_a_mixed_gang_that_a_guarantee_holds_back_keeps_no_room_and_sets_no_early_timer():
    pool, gang = Pool(starvation_ms=1000), {"name": "g", "size": 2}
    pool.node("n", {"cpu": 12})
    pool.role("eng/a", guarantee={"cpu": 4})
    pool.claim("firm", {"cpu": 2}, role="web")
    pool.send(*(claim(f"g{cpu}", {"cpu": cpu}, role="eng/b", gang=gang) for cpu in (3, 4)))
    pool.claim("small", {"cpu": 4}, role="web", tier="lent", time=1000).one("bind")
    assert pool.engine.next_due() >= 2000


@pytest.mark.parametrize(("cpu", "parent"), [(8, {}), (64, {"limit": {"cpu": 8}})])
def test_a_claim_that_a_siblings_guarantee_rules_out_for_good_has_no_plan(cpu, parent):
    pool = Pool(starvation_ms=1000)
    pool.node("n", {"cpu": cpu})
    pool.role("eng", **parent)
    pool.role("eng/a", guarantee={"cpu": 4})
    pool.claim("running", {"cpu": cpu - 4}, role="web", tier="lent")
    pool.claim("never", {"cpu": 8}, role="eng/b")
    pool.tick(1000)
    assert not pool.ledger.planned
