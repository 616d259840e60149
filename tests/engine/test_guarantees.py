"""Which nodes meet a guarantee, and what claims that can never run are told."""

import pytest

from tallyard.allocation.fairness.headroom import UNBOUNDED, headroom
from tallyard.history.shortfalls import shortfalls
from tests.support.rounds import GPU, Pool, claim, node


def test_headroom_moves_owners_to_the_nodes_that_only_they_can_use():
    assert headroom((8, 8, 8), ((8, (0, 1)), (4, (0,)))) == (4, 4, UNBOUNDED)
    assert headroom((8, 8), ((12, (0,)), (2, (0, 1)))) == (0, 6)


def test_an_owner_of_any_model_leaves_the_scarce_one_to_its_owner():
    pool = Pool()
    pool.send(*(node(model, {GPU: 8}, labels={"model": model}) for model in ("new", "old")))
    pool.role("picky", guarantee={GPU: 8}, selector={"model": "new"})
    pool.role("easy", guarantee={GPU: 8})
    pool.claim("a", {GPU: 8}, role="easy").one("bind", node="old")


def test_only_use_on_its_own_nodes_counts_towards_a_confined_guarantee():
    pool = Pool()
    pool.send(*(node(model, {GPU: 8}, labels={"model": model}) for model in ("new", "old")))
    pool.role("llm", guarantee={GPU: 8}, selector={"model": "new"})
    pool.claim("elsewhere", {GPU: 8}, role="llm", selector={"model": "old"}).one(
        "bind", basis="share"
    )
    pool.claim("guest", {GPU: 8}, tier="lent").one("bind")
    pool.claim("home", {GPU: 8}, role="llm").one("revoke", reason="guarantee")


@pytest.mark.parametrize("is_booked", [False, True])
def test_what_is_reserved_for_another_role_meets_no_guarantee(is_booked):
    pool = Pool()
    pool.role("owner", guarantee={GPU: 6})
    pool.send(node("open", {GPU: 8}))
    if is_booked:
        booking = {"type": "window", "window": "w", "nodes": ["kept"], "from": 0, "role": "lab"}
        pool.send(node("kept", {GPU: 8}), booking)
    else:
        pool.send(node("kept", {GPU: 8}, reservations={"lab": {GPU: 8}}))
    pool.claim("large", {GPU: 4}, role="guest").one("pending", reason="guarantee")
    pool.claim("small", {GPU: 2}, role="guest").one("bind")
    pool.claim("own", {GPU: 6}, role="owner").one("bind", node="open")
    assert not shortfalls(pool.ledger)
    pool.role("owner", guarantee={GPU: 9})
    assert [each.amount for each in shortfalls(pool.ledger)] == [1000]


def test_a_reservation_meets_the_guarantees_of_its_role_and_its_children():
    pool = Pool()
    pool.role("eng/ml", guarantee={GPU: 8})
    pool.send(node("open", {GPU: 8}), node("kept", {GPU: 8}, reservations={"eng": {GPU: 8}}))
    pool.claim("guest", {GPU: 8}, role="guest").one("bind", node="open")


def test_only_the_part_beyond_a_reservation_must_leave_room_for_guarantees():
    pool = Pool()
    pool.role("owner", guarantee={GPU: 2})
    pool.send(node("n", {GPU: 8}, reservations={"lab": {GPU: 4}}))
    pool.claim("large", {GPU: 7}, role="lab").one("pending", reason="guarantee")
    pool.claim("fits", {GPU: 6}, role="lab").one("bind")
    pool.release("large", "fits")
    gang = {"name": "g", "size": 3}
    members = (claim(f"m{rank}", {GPU: 2}, role="lab", gang=gang) for rank in range(3))
    assert len(pool.send(*members).of("bind")) == 3


def test_a_claim_that_fills_a_shared_reservation_leaves_the_rest_to_a_siblings_guarantee():
    pool = Pool()
    pool.role("eng/ml", guarantee={GPU: 4})
    pool.send(node("n", {GPU: 8}, reservations={"eng": {GPU: 4}}))
    pool.send(node("kept", {GPU: 4}, reservations={"lab": {GPU: 4}}))
    pool.claim("web", {GPU: 8}, role="eng/web").one("pending", reason="guarantee")


@pytest.mark.parametrize("names", [("n0", "n1"), ("n1", "n0")])
def test_an_owner_prefers_a_reservation_that_holds_all_of_its_claim(names):
    pool = Pool()
    for name, count in zip(names, (2, 4), strict=True):
        pool.send(node(name, {GPU: 4}, reservations={"a": {GPU: count}}))
    pool.role("a", guarantee={GPU: 4})
    pool.role("b", guarantee={GPU: 2})
    pool.claim("first", {GPU: 4}, role="a").one("bind", node=names[1])
    pool.claim("second", {GPU: 2}, role="b").one("bind")


@pytest.mark.parametrize(
    ("reserved", "promised", "short"),
    [({"a": 1, "b": 1, "lab": 1}, {"a": 2, "b": 2}, [1000]), ({"eng/ml": 4}, {"eng": 4}, [])],
)
def test_shortfalls_beside_reservations(reserved, promised, short):
    pool = Pool()
    pool.send(node("n", {GPU: 4}, reservations={r: {GPU: n} for r, n in reserved.items()}))
    for role, count in promised.items():
        pool.role(role, guarantee={GPU: count})
    assert [each.amount for each in shortfalls(pool.ledger)] == short


def test_a_gang_that_waits_for_a_victim_takes_room_that_comes_free_beside_its_own():
    pool = Pool()
    pool.send(node("small", {"cpu": 1}), claim("borrower", {"cpu": 1}, tier="lent"))
    pool.send(node("large", {"cpu": 2}), claim("other", {"cpu": 1}))
    pool.role("owner", guarantee={"cpu": 2})
    gang = {"name": "g", "size": 2}
    pool.send(*(claim(name, {"cpu": 1}, role="owner", gang=gang) for name in "ab")).one("revoke")
    assert [bind["node"] for bind in pool.release("other").of("bind")] == ["large"] * 2


def test_two_owners_do_not_count_on_the_same_victim():
    pool = Pool()
    pool.send(node("a", {GPU: 8}), node("b", {GPU: 8}))
    pool.role("owner", guarantee={GPU: 12})
    pool.send(*(claim(name, {GPU: 8}, role="guest", tier="lent") for name in ("v1", "v2")))
    answers = [pool.claim(f"c{number}", {GPU: 4}, role="owner") for number in range(3)]
    assert [len(answer.of("revoke")) for answer in answers] == [1, 0, 1]
    assert len(pool.release("v1", "v2").of("bind")) == 3


def test_declared_roles_only_takes_a_declared_role_and_its_children():
    pool = Pool(declared_roles_only=True)
    pool.role("eng")
    pool.claim("a", {GPU: 1}, role="eng/ml").one("pending")
    assert pool.claim("b", {GPU: 1}, role="made-up").one("reject")["reason"].startswith("role:")
    pool.role("eng", gone=True)
    pool.claim("c", {GPU: 1}, role="eng").one("reject")
    pool.send(node("a", {GPU: 1}))
    pool.claim("d", {GPU: 1}, role="eng", adopt={"node": "a"}).one("reject")
    pool.claim("e", {GPU: 1}, role="eng", adopt={"node": "a", "wait": True}).one("bind")


@pytest.mark.parametrize(
    ("resources", "members", "words"),
    [
        ({GPU: 16}, 1, "the largest node that matches has 8 nvidia.com/gpu"),
        ({GPU: 8, "cpu": 32}, 1, "the nearest that a node could hold is 16 cpu, 8 nvidia.com/gpu"),
        ({"fpga": 1}, 1, "no node that matches has any fpga"),
        ({GPU: 4}, 3, "hold at most 2 such members, not 3"),
    ],
)
def test_a_claim_that_could_never_run_is_told_the_largest_that_could(resources, members, words):
    pool = Pool()
    pool.send(node("gpus", {GPU: 8, "cpu": 16}), node("cpus", {"cpu": 64}))
    gang = {"gang": {"name": "g", "size": members}} if members > 1 else {}
    answer = pool.send(*(claim(f"c{i}", resources, **gang) for i in range(members)))
    detail = answer.one("pending", claim="c0", reason="capacity")["detail"]
    assert detail.startswith("it could not run even on an empty pool")
    assert words in detail


def test_a_part_of_what_turns_out_to_be_a_device_is_told_so():
    pool = Pool()
    pool.claim("odd", {"npu": 1.5}).one("pending")
    answer = pool.node("n", {"npu": 2}, topology={"npu": {"links": [[0, 1], [1, 0]]}})
    assert "1.5 of npu is neither whole" in answer.one("pending", claim="odd")["detail"]


def test_an_adopt_in_the_round_of_its_nodes_loss_is_answered():
    pool = Pool()
    pool.node("n", {GPU: 1})
    answer = pool.send(
        claim("a", {GPU: 1}, adopt={"node": "n"}), {"type": "node_down", "node": "n"}
    )
    assert "went down" in answer.one("reject", claim="a")["reason"]
    assert not pool.ledger.claims


def test_an_owner_goes_before_a_borrower_for_whom_room_is_held():
    pool = Pool()
    pool.node("n", {GPU: 2})
    pool.role("owner", guarantee={GPU: 2})
    pool.claim("low", {GPU: 2}, tier="lent")
    pool.claim("mid", {GPU: 2}, tier="lent", priority=1).one("revoke")
    pool.claim("mine", {GPU: 2}, role="owner")
    assert [(c["type"], c["claim"]) for c in pool.release("low")] == [("bind", "mine")]


def test_an_elastic_gang_that_would_end_is_priced_whole():
    pool, gang = Pool(), {"name": "g", "size": 3, "max": 4}
    pool.send(node("two", {"cpu": 2}), claim("x", {"cpu": 2}, tier="lent"))
    members = (claim(f"m{i}", {"cpu": 1}, tier="lent", gang=gang) for i in range(4))
    pool.send(node("four", {"cpu": 4}), *members, time=1000)
    pool.role("owner", guarantee={"cpu": 2})
    assert pool.claim("mine", {"cpu": 2}, role="owner", time=100_000).claims("revoke") == ["x"]


def test_a_claim_beyond_its_whole_limit_is_told_that_it_could_never_run():
    pool = Pool()
    pool.node("n", {GPU: 16})
    pool.role("lab", limit={GPU: 8})
    pending = pool.claim("a", {GPU: 16}, role="lab").one("pending", reason="limit")
    assert "empty pool: role lab has a limit of 8" in pending["detail"]
