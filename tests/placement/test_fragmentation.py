"""Each thing that the default policy weighs, on a pool small enough to work out by hand."""

from tallyard.ledger.claim_sizes import FULL_TURNOVER
from tests.support.rounds import GPU, Pool, claim, node, release

EIGHT = {GPU: 8, "cpu": 96}


def teach(pool, *shapes):
    """Shows the pool claims that it cannot hold yet. Their number brings a new mix."""
    claims = [claim(f"past{n}", **shapes[n % len(shapes)]) for n in range(16)]
    pool.send(*claims, *(release(each["claim"]) for each in claims))
    assert pool.ledger.claim_sizes.mix
    return pool


def taught(*resources):
    return teach(Pool(), *({"resources": each} for each in resources))


def run_on(pool, where, *resources):
    count = len(pool.ledger.claims)
    adopt = {"node": where}
    pool.send(*(claim(f"r{count}-{n}", each, adopt=adopt) for n, each in enumerate(resources)))


def node_for(pool, resources):
    return pool.claim("probe", resources).one("bind")["node"]


def test_with_nothing_learned_it_takes_the_tightest_fit():
    pool = Pool()
    pool.send(node("eight", EIGHT), node("two", {GPU: 2}), node("four", {GPU: 4}))
    assert node_for(pool, {GPU: 2}) == "two"


def test_it_does_not_strand_devices_without_cpu():
    pool = taught({GPU: 1, "cpu": 10})
    pool.send(node("lean", {GPU: 2, "cpu": 20}), node("rich", {GPU: 4, "cpu": 96}))
    assert node_for(pool, {GPU: 1, "cpu": 18}) == "rich"


def test_it_does_not_strand_devices_without_memory():
    pool = taught({GPU: 1, "memory": "10Gi"})
    pool.send(node("lean", {GPU: 2, "memory": "20Gi"}), node("rich", {GPU: 4, "memory": "96Gi"}))
    assert node_for(pool, {"memory": "15Gi"}) == "rich"


def test_a_share_leaves_what_later_shares_can_use_not_the_least():
    pool = taught({GPU: 0.3})
    pool.send(node("sliver", {GPU: 1}), node("useful", {GPU: 1}))
    run_on(pool, "sliver", {GPU: 0.7})
    run_on(pool, "useful", {GPU: 0.6})
    assert node_for(pool, {GPU: 0.1}) == "useful"


def test_a_model_that_others_insist_on_is_spared_until_it_is_plentiful():
    picky = {"resources": {GPU: 1}, "selector": {"model": "rare"}}
    pool = teach(Pool(), picky, {"resources": {GPU: 1}})
    pool.send(node("rare", {GPU: 2}, labels={"model": "rare"}), node("common", EIGHT))
    assert node_for(pool, {GPU: 1}) == "common"
    pool.release("probe")
    pool.node("common", EIGHT, labels={"model": "rare"})
    assert node_for(pool, {GPU: 1}) == "rare"


def test_a_node_that_the_largest_claims_need_is_spared_once_it_is_rare():
    pool = taught({GPU: 8, "cpu": 120}, {GPU: 1, "cpu": 12}, {GPU: 1, "cpu": 12})
    pool.send(node("large", {GPU: 8, "cpu": 256}), node("n0", EIGHT))
    assert node_for(pool, {GPU: 1, "cpu": 42}) == "large"
    pool.release("probe")
    pool.send(*(node(f"n{number}", EIGHT) for number in range(1, 6)))
    assert node_for(pool, {GPU: 1, "cpu": 42}) == "n0"


def test_one_empty_node_in_32_is_the_last_resort_but_is_never_refused():
    pool = taught({GPU: 8}, {GPU: 1})
    pool.send(*(node(f"n{number}", EIGHT) for number in range(33)))
    binds = pool.send(*(claim(f"c{number}", {GPU: 8}) for number in range(33))).of("bind")
    assert [bind["node"] for bind in binds[-3:]] == ["n30", "n32", "n31"]


def choice_between_a_crowded_and_a_tighter_node(claims_end):
    pool = Pool()
    pool.send(node("past", {GPU: 64}))
    for number in range(15):
        pool.claim(f"past{number}", {GPU: (1, 1, 8)[number % 3]})
        if claims_end:
            pool.release(f"past{number}")
    pool.send({"type": "node_drain", "node": "past"}, node("tight", EIGHT), node("crowded", EIGHT))
    run_on(pool, "tight", {GPU: 6})
    run_on(pool, "crowded", *[{GPU: 1}] * 5)
    assert pool.ledger.claim_sizes.turnover == (FULL_TURNOVER - 1) * claims_end
    return node_for(pool, {GPU: 1})


def test_a_node_that_may_soon_be_empty_is_left_to_drain_only_where_claims_end():
    assert choice_between_a_crowded_and_a_tighter_node(claims_end=True) == "crowded"
    assert choice_between_a_crowded_and_a_tighter_node(claims_end=False) == "tight"
