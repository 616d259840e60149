import pytest

from tallyard.allocation.defrag import propose
from tests.support.rounds import GPU, Pool, claim, node


def lent(name, gpus, **fields):
    return claim(name, {GPU: gpus}, tier="lent", **fields)


@pytest.fixture
def pool():
    pool = Pool()
    pool.node("n", {GPU: 4})
    return pool


def test_an_owner_takes_back_the_newest_of_the_lowest_priority(pool):
    for name, priority in (("oldest", 0), ("old", 0), ("new", 0), ("urgent", 5)):
        pool.send(lent(name, 1, priority=priority))
    pool.role("ml", guarantee={GPU: 2})
    answer = pool.claim("owner", {GPU: 2}, role="ml")
    assert sorted(answer.claims("revoke")) == ["new", "old"]
    assert {(each["reason"], each["for"]) for each in answer.of("revoke")} == {
        ("guarantee", "owner")
    }
    answer.one("pending", reason="revoking")


def test_no_victim_is_taken_that_can_be_spared(pool):
    pool.send(lent("large", 3))
    pool.send(lent("small", 1))
    pool.role("ml", guarantee={GPU: 3})
    assert pool.claim("owner", {GPU: 3}, role="ml").claims("revoke") == ["large"]


def test_what_is_freed_early_is_held_until_the_rest_follows(pool):
    pool.send(lent("a", 2), lent("b", 2))
    pool.role("ml", guarantee={GPU: 4})
    pool.claim("owner", {GPU: 4}, role="ml")
    pool.release("a")
    assert pool.send(lent("sneaks", 1)).kinds == ["pending"]
    pool.release("b").one("bind", claim="owner")


def test_a_hold_ends_when_its_claim_is_withdrawn(pool):
    pool.send(lent("a", 2), lent("b", 2))
    pool.role("ml", guarantee={GPU: 4})
    pool.claim("owner", {GPU: 4}, role="ml")
    pool.release("a")
    pool.send(lent("next", 2))
    pool.release("owner").one("bind", claim="next")


def test_fairness_stops_at_equal_shares_and_follows_a_change_of_weight(pool):
    pool.send(*(lent(f"a{i}", 1, role="a") for i in range(4)))
    answer = pool.send(*(lent(f"b{i}", 1, role="b") for i in range(4)))
    assert [each["reason"] for each in answer.of("revoke")] == ["fairness"] * 2
    pool.release(*answer.claims("revoke"))
    pool.role("b", weight=3).one("revoke", reason="fairness")


def test_fairness_leaves_a_role_its_guarantee(pool):
    pool.role("a", guarantee={GPU: 3})
    pool.send(*(lent(f"a{i}", 1, role="a") for i in range(4)))
    assert len(pool.send(*(lent(f"b{i}", 1, role="b") for i in range(4))).of("revoke")) == 1


def test_priority_revokes_only_lent_claims_of_the_same_role(pool):
    pool.send(claim("firm", {GPU: 2}, role="a"), lent("lent", 2, role="a"))
    assert pool.claim("all", {GPU: 4}, role="a", priority=9).kinds == ["pending"]
    assert pool.claim("equal", {GPU: 2}, role="a").kinds == ["pending"]
    pool.claim("half", {GPU: 2}, role="a", priority=1).one(
        "revoke", claim="lent", reason="priority"
    )


def test_a_reservation_is_taken_back_on_its_own_node():
    pool = Pool()
    pool.send(node("mine", {GPU: 4}, reservations={"ml": {GPU: 4}}), node("other", {GPU: 4}))
    pool.send(lent("a", 4), lent("b", 4))
    pool.claim("owner", {GPU: 4}, role="ml").one("revoke", node="mine", reason="guarantee")


def test_a_borrower_in_prebind_is_unreserved_and_the_owner_bound_at_once(pool):
    pool.send(lent("a", 4, prebind=True))
    pool.role("ml", guarantee={GPU: 4})
    assert pool.claim("owner", {GPU: 4}, role="ml").kinds == ["unreserve", "bind"]
    pool.release("owner").one("prebind", claim="a", attempt=2)


def test_defrag_does_not_take_a_held_node_for_empty():
    pool = Pool()
    pool.send(node("n", {GPU: 4}), lent("victim", 4))
    pool.claim("gainer", {GPU: 4}, priority=1).one("revoke")
    proposal = propose(pool.ledger, pool.engine.scheduler, list(pool.ledger.nodes.values()))
    assert (proposal.node, proposal.already_empty) == (None, 0)


def test_an_owner_revokes_the_borrower_of_its_reservation_where_it_could_also_fit_beside_it():
    pool = Pool()
    pool.node("n", {"cpu": 6, "memory": 4}, reservations={"owner": {"memory": 1}})
    pool.claim("old", {"cpu": 3, "memory": 1}, tier="lent", role="x")
    pool.claim("filler", {"memory": 2}, role="x")
    pool.claim("borrower", {"memory": 1}, tier="lent", role="x").one("bind", reserved_for="owner")
    pool.claim("new", {"cpu": 3}, tier="lent", role="x")
    pool.release("filler")
    pool.claim("newest", {"memory": 1}, tier="lent", role="x")
    victims = pool.claim("mine", {"cpu": 6, "memory": 1}, role="owner").claims("revoke")
    assert sorted(victims) == ["borrower", "new", "old"]
    pool.release(*victims).one("bind", claim="mine", basis="reservation")


def test_a_claim_whose_victim_was_in_prebind_is_bound_before_others_share_the_rest():
    pool = Pool()
    pool.role("owner", guarantee={"cpu": 2})
    pool.node("n", {"cpu": 4})
    pool.claim("soft", {"cpu": 4}, tier="lent", role="x", prebind=True).one("prebind")
    pool.claim("other", {"cpu": 1}, tier="lent", role="x").one("pending")
    assert pool.claim("mine", {"cpu": 2}, role="owner").claims("bind") == ["mine", "other"]
