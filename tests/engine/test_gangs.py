from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rounds import GPU, PPU, Pool, claim, node

SWITCH, POD = "alibabacloud.com/asw-id", "alibabacloud.com/point-of-delivery"


def members(sizes, gang=(), resource=GPU, **fields):
    gang = {"name": "g", "size": len(sizes), **dict(gang)}
    return [claim(f"g{i}", {resource: size}, gang=gang, **fields) for i, size in enumerate(sizes)]


@pytest.fixture
def pool():
    pool = Pool()
    pool.send(
        node("n1", {GPU: 4}, labels={"rack": "a"}), node("n2", {GPU: 4}, labels={"rack": "b"})
    )
    return pool


def test_nothing_is_placed_until_all_members_have_come(pool):
    first, second = members([4, 2])
    pool.send(first).one("pending", reason="gang")
    assert sorted(bind["rank"] for bind in pool.send(second).of("bind")) == [0, 1]


@pytest.mark.parametrize(
    "differs",
    [{"role": "x"}, {"tier": "lent"}, {"prebind": True}, {"gang": {"name": "g", "size": 3}}],
)
def test_members_must_agree(pool, differs):
    first, second = members([1, 1])
    pool.send(first, second | differs).one("reject", claim="g1")


def test_same_keeps_a_gang_under_one_label_value(pool):
    assert not pool.send(*members([4, 4], {"same": "rack"})).of("bind")
    answer = pool.node("n3", {GPU: 4}, labels={"rack": "b"})
    assert sorted(bind["node"] for bind in answer) == ["n2", "n3"]


def test_none_is_bound_until_all_have_acked_and_one_failure_unreserves_all(pool):
    pool.send(*members([4, 4], prebind=True))
    assert pool.ack("g0") == []
    assert sorted(pool.ack("g1", ok=False).claims("unreserve")) == ["g0", "g1"]
    pool.tick(1000)
    assert pool.ack("g1", attempt=2) == []
    assert pool.ack("g0", attempt=2).kinds == ["bind", "bind"]


def test_revoking_one_member_revokes_all(pool):
    pool.send(*members([4, 4], tier="lent"))
    pool.role("ml", guarantee={GPU: 1})
    assert sorted(pool.claim("owner", {GPU: 1}, role="ml").claims("revoke")) == ["g0", "g1"]


def test_a_gang_revokes_and_holds_as_one(pool):
    pool.send(*(claim(name, {GPU: 4}, tier="lent") for name in "ab"))
    pool.role("ml", guarantee={GPU: 8})
    assert sorted(pool.send(*members([4, 4], role="ml")).claims("revoke")) == ["a", "b"]
    assert pool.release("a") == []
    assert pool.release("b").kinds == ["bind", "bind"]


def test_a_replacement_takes_the_rank_of_the_member_that_ended(pool):
    gang = members([2, 2, 2])
    rank = pool.send(*gang).one("bind", claim="g1")["rank"]
    pool.release("g1")
    pool.send(gang[1] | {"claim": "later"}).one("bind", rank=rank)


def lingjun(pool, pods, switches, nodes):
    places = product(range(nodes), range(switches), range(pods))
    pool.send(
        *(
            node(f"n{n}-{s}-{p}", {PPU: 16}, labels={SWITCH: f"p{p}s{s}", POD: f"p{p}"})
            for n, s, p in places
        )
    )


@pytest.mark.parametrize(("size", "switches", "pods"), [(4, 1, 1), (7, 2, 1), (14, 4, 2)])
def test_a_gang_spans_the_fewest_switches_and_is_ranked_in_network_order(size, switches, pods):
    pool = Pool()
    lingjun(pool, pods=2, switches=3, nodes=4)
    binds = pool.send(*members([16] * size, {"gather": [SWITCH, POD]}, PPU))
    ranked = sorted(binds.of("bind"), key=lambda bind: bind["rank"])
    path = [pool.ledger.nodes[bind["node"]].spec.labels[SWITCH] for bind in ranked]
    assert (len(path), len(set(path)), len({name[:2] for name in path})) == (size, switches, pods)
    assert path == sorted(path)


def test_a_gang_of_the_largest_size_and_mixed_shapes_fills_a_pool_exactly():
    pool = Pool(restore=False)
    lingjun(pool, pods=2, switches=8, nodes=15)
    answer = pool.send(*members([1, 2, 4, 8] * 256, {"gather": [SWITCH, POD]}, PPU))
    assert sorted(bind["rank"] for bind in answer.of("bind")) == list(range(1024))


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=3),
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 4)), min_size=2, max_size=4),
)
def test_a_gang_of_up_to_four_is_placed_exactly_when_some_seating_exists(rooms, needs):
    def holds(seating):
        return all(
            sum(need[part] for need, at in zip(needs, seating, strict=True) if at == number) <= has
            for number, room in enumerate(rooms)
            for part, has in enumerate(room)
        )

    pool, gang = Pool(restore=False), {"name": "g", "size": len(needs)}
    pool.send(*(node(f"n{i}", {"cpu": c, "memory": m}) for i, (c, m) in enumerate(rooms)))
    answer = pool.send(
        *(claim(f"g{i}", {"cpu": c, "memory": m}, gang=gang) for i, (c, m) in enumerate(needs))
    )
    possible = any(map(holds, product(range(len(rooms)), repeat=len(needs))))
    assert len(answer.of("bind")) == len(needs) * possible


@pytest.mark.parametrize("gang", [{}, {"same": SWITCH}])
@pytest.mark.parametrize("failing", [0, 1])
def test_a_retry_keeps_the_whole_gang_off_the_failed_node(gang, failing):
    pool = Pool()
    pool.send(*(node(f"n{i}", {GPU: 4}, labels={SWITCH: str(i // 2)}) for i in range(4)))
    failed = pool.send(*members([4, 4], gang, prebind=True))[failing]
    pool.ack(failed["claim"], ok=False)
    again = [prebind["node"] for prebind in pool.tick(1000).of("prebind")]
    assert len(again) == 2
    assert failed["node"] not in again


def test_a_gang_that_fits_in_one_way_only_revokes():
    pool = Pool()
    pool.role("owner", guarantee={GPU: 10})
    for size in (4, 6):
        pool.send(node(f"n{size}", {GPU: size}), claim(f"l{size}", {GPU: size}, tier="lent"))
    assert len(pool.send(*members([3, 3, 4], role="owner")).of("revoke")) == 2
    assert len(pool.release("l4", "l6").of("bind")) == 3


def test_a_gang_that_would_be_lent_does_not_revoke_for_a_guarantee():
    pool = Pool(revocable_by_default=True)
    pool.role("owner", guarantee={GPU: 2})
    pool.send(node("n", {"cpu": 4, GPU: 2}), claim("borrower", {GPU: 2}))
    fields = {"role": "owner", "gang": {"name": "g", "size": 2}}
    gang = claim("launcher", {"cpu": 1}, **fields), claim("worker", {GPU: 2}, **fields)
    assert not pool.send(*gang).of("revoke")


def test_a_victim_gang_counts_with_its_highest_priority():
    pool = Pool()
    pool.role("owner", guarantee={GPU: 2})
    pool.send(node("n", {GPU: 6}), claim("solo", {GPU: 2}, tier="lent", priority=1))
    low, high = members([2, 2], tier="lent")
    pool.send(low, high | {"priority": 9})
    assert pool.claim("mine", {GPU: 2}, role="owner").claims("revoke") == ["solo"]
