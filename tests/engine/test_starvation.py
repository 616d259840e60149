import pytest

from tests.support.rounds import GPU, Pool, claim, node


def busy_pool(nodes):
    pool = Pool(starvation_ms=1000)
    for name in (f"n{number}" for number in range(nodes)):
        pool.send(node(name, {GPU: 4}), claim(f"on-{name}", {GPU: 1}, adopt={"node": name}))
    return pool


def nodes_set_aside(pool):
    return {each.name: len(each.aside) for each in pool.ledger.set_aside.values()}


@pytest.mark.parametrize(
    ("later", "passes"), [({}, False), ({"priority": 1}, True), ({"role": "owner"}, True)]
)
def test_a_node_set_aside_takes_only_higher_priority_and_guaranteed_claims(later, passes):
    pool = busy_pool(1)
    pool.claim("large", {GPU: 4})
    pool.tick(1000)
    role = [{"type": "role", "role": "owner", "guarantee": {GPU: 1}}] * ("role" in later)
    assert bool(pool.send(*role, claim("later", {GPU: 1}, **later)).of("bind")) == passes


def test_one_claim_of_a_role_and_half_of_the_nodes_at_most():
    pool = busy_pool(4)
    pool.send(*(claim(name, {GPU: 4}, role=name[0]) for name in ("a1", "a2", "b1", "c1")))
    assert pool.engine.next_due() == 1000
    pool.tick(1000)
    assert nodes_set_aside(pool) == {"a1": 1, "b1": 1}


def test_a_gang_gets_enough_nodes_and_an_impossible_claim_none():
    pool = busy_pool(4)
    pool.claim("impossible", {GPU: 8})
    pool.send(*(claim(f"g{i}", {GPU: 4}, gang={"name": "g", "size": 2}) for i in range(2)))
    pool.tick(1000)
    assert nodes_set_aside(pool) == {"g0": 2}


def test_the_node_is_free_again_when_the_claim_is_withdrawn():
    pool = busy_pool(1)
    pool.claim("large", {GPU: 4})
    pool.tick(1000)
    pool.claim("small", {GPU: 1}).one("pending")
    pool.release("large").one("bind", claim="small")


@pytest.mark.parametrize(("guarantee", "aside"), [(3, {"large": 1}), (5, {})])
def test_an_idle_guarantee_does_not_turn_the_guard_off(guarantee, aside):
    pool = busy_pool(2)
    pool.role("owner", guarantee={GPU: guarantee})
    pool.claim("large", {GPU: 4}).one("pending", reason="capacity")
    pool.tick(1000)
    assert nodes_set_aside(pool) == aside


def test_a_claim_that_only_a_guarantee_holds_back_gets_no_node():
    pool = busy_pool(2)
    pool.role("owner", guarantee={GPU: 4})
    pool.claim("large", {GPU: 3}).one("pending", reason="guarantee")
    pool.tick(1000)
    assert nodes_set_aside(pool) == {}


def test_a_gang_starves_from_its_last_member():
    pool = busy_pool(4)
    for name, time in (("g0", 0), ("g1", 5000)):
        pool.claim(name, {GPU: 4}, time=time, gang={"name": "g", "size": 2})
    assert (nodes_set_aside(pool), pool.engine.next_due()) == ({}, 6000)
    pool.tick(6000)
    assert nodes_set_aside(pool) == {"g0": 2}


def test_a_gang_that_fits_in_one_way_only_gets_its_nodes():
    pool = Pool(starvation_ms=1000)
    pool.send(node("six", {"cpu": 6}), node("four", {"cpu": 4}))
    pool.claim("small", {"cpu": 1}, adopt={"node": "four"})
    gang = {"name": "g", "size": 3}
    pool.send(*(claim(f"g{i}", {"cpu": cpu}, gang=gang) for i, cpu in enumerate((3, 3, 4))))
    pool.tick(1000)
    assert nodes_set_aside(pool) == {"g0": 2}


def test_what_was_held_before_the_node_was_set_aside_is_still_bound():
    pool = busy_pool(1)
    pool.claim("borrower", {GPU: 3}, tier="lent", priority=-1)
    pool.claim("large", {GPU: 4})
    pool.claim("gainer", {GPU: 1}).one("revoke")
    pool.tick(1000)
    assert pool.release("borrower").claims("bind") == ["gainer"]
    assert pool.release("on-n0", "gainer").claims("bind") == ["large"]
