from collections import Counter

import pytest

from tests.support.rounds import GPU, Pool, claim, node


@pytest.fixture
def pool():
    return Pool()


def many(role, count, resources=None, **fields):
    return [
        claim(f"{role}-{i}", resources or {"cpu": 1}, role=role, **fields) for i in range(count)
    ]


def bound_by_role(answer):
    return Counter(bind["role"] for bind in answer.of("bind"))


def test_dominant_shares_are_made_equal(pool):
    pool.send(*many("a", 9, {"cpu": 1, "memory": 4}), *many("b", 9, {"cpu": 3, "memory": 1}))
    assert bound_by_role(pool.node("n", {"cpu": 9, "memory": 18})) == {"a": 3, "b": 2}


def test_weights_apply_level_by_level(pool):
    pool.role("eng", weight=2)
    pool.role("eng/ml", weight=3)
    pool.send(*many("eng/ml", 12), *many("eng/ops", 12), *many("ads", 12))
    assert bound_by_role(pool.node("n", {"cpu": 12})) == {"eng/ml": 6, "eng/ops": 2, "ads": 4}


def test_shares_are_exact_where_floats_are_not(pool):
    most = 4 * 2**50
    pool.node("big", {"memory": most})
    pool.send(
        *many("a", 1, {"memory": most // 2}), *many("b", 1, {"memory": f"{most // 2 - 1}.999"})
    )
    pool.send(claim("of-a", {"cpu": 1}, role="a"), claim("of-b", {"cpu": 1}, role="b"))
    assert pool.node("n", {"cpu": 1}).claims("bind") == ["of-b"]


def test_a_limit_caps_a_subtree_and_lowering_it_revokes_nothing(pool):
    pool.node("n", {"cpu": 9})
    pool.role("eng", limit={"cpu": 3})
    answer = pool.send(*many("eng/ml", 2), *many("eng/ops", 2, tier="lent"))
    assert len(answer.of("bind")) == 3
    answer.one("pending", reason="limit")
    assert pool.role("eng", limit={"cpu": 1}) == []
    pool.role("eng").one("bind")


def test_an_idle_guarantee_is_lent_but_never_given_firm(pool):
    pool.node("n", {"cpu": 4})
    pool.role("ml", guarantee={"cpu": 3})
    pool.claim("firm", {"cpu": 2}).one("pending", reason="guarantee")
    pool.claim("lent", {"cpu": 2}, tier="lent").one("bind", tier="lent", basis="share")
    pool.claim("own", {"cpu": 2}, role="ml").one("bind", tier="firm", basis="guarantee")


def test_a_parents_spare_guarantee_goes_to_its_children_only(pool):
    pool.node("n", {"cpu": 10})
    pool.role("eng", guarantee={"cpu": 10})
    pool.role("eng/ml", guarantee={"cpu": 6})
    pool.claim("outsider", {"cpu": 1}).one("pending", reason="guarantee")
    pool.claim("too-much", {"cpu": 5}, role="eng/ops").one("pending", reason="guarantee")
    pool.claim("sibling", {"cpu": 4}, role="eng/ops").one("bind", basis="guarantee")


def test_childrens_guarantees_count_where_they_exceed_their_parents(pool):
    pool.node("n", {"cpu": 10})
    for role in ("eng", "eng/ml", "eng/ops"):
        pool.role(role, guarantee={"cpu": 4})
    assert bound_by_role(pool.send(*many("ads", 5))) == {"ads": 2}


def test_guarantees_beyond_capacity_are_shared_out(pool):
    for role in "ab":
        pool.role(role, guarantee={"cpu": 8})
    pool.send(*many("a", 8), *many("b", 8), *many("c", 8))
    assert bound_by_role(pool.node("n", {"cpu": 6})) == {"a": 3, "b": 3}


def test_a_drained_node_does_not_help_to_meet_a_guarantee(pool):
    pool.send(node("n1", {"cpu": 4}), node("n2", {"cpu": 4}), {"type": "node_drain", "node": "n2"})
    pool.role("ml", guarantee={"cpu": 4})
    pool.claim("a", {"cpu": 1}).one("pending", reason="guarantee")
    pool.node("n2", {"cpu": 4}).one("bind")


def test_a_bind_names_the_role_charged_apart_from_the_reservation_used(pool):
    pool.node("n", "cpus:1; cpus(ml):4")
    pool.claim("firm", {"cpu": 2}, role="ads").one("pending", reason="guarantee")
    pool.claim("lent", {"cpu": 2}, role="ads", tier="lent").one(
        "bind", role="ads", reserved_for="ml"
    )
    child = pool.claim("child", {"cpu": 1}, role="ml/nlp").one("bind")
    assert (child["role"], child["reserved_for"], child["basis"]) == ("ml/nlp", "ml", "reservation")


def test_a_later_node_up_changes_reservations(pool):
    pool.node("n", {GPU: 2}, reservations={"ml": {GPU: 2}})
    pool.claim("a", {GPU: 2}).one("pending")
    pool.node("n", {GPU: 2}).one("bind", claim="a")


def test_revocable_by_default_is_firm_only_where_something_covers_it():
    pool = Pool(revocable_by_default=True)
    pool.node("n", {"cpu": 9})
    pool.role("ml", guarantee={"cpu": 1})
    assert [bind["tier"] for bind in pool.send(*many("ml", 2))] == ["firm", "lent"]
    pool.claim("insists", {"cpu": 1}, role="ml", tier="firm").one("pending", reason="guarantee")
