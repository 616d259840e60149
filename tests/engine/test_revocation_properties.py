"""What must hold of revocation in any pool, checked without the engine's own helpers."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.rounds import GPU, Pool, claim, node, release

ROLES = ["a", "b", "c/x", "c/y"]
examples = settings(max_examples=120, deadline=None, derandomize=True)
shapes = st.fixed_dictionaries({"cpu": st.integers(1, 4), GPU: st.integers(0, 4)})
capacities = st.lists(
    st.fixed_dictionaries({"cpu": st.integers(4, 9), GPU: st.sampled_from([2, 4, 8])}),
    min_size=1,
    max_size=3,
)
wishes = st.lists(
    st.fixed_dictionaries(
        {
            "resources": shapes,
            "role": st.sampled_from(ROLES),
            "tier": st.sampled_from(["lent", "lent", "lent", "firm"]),
            "priority": st.integers(0, 2),
        }
    ),
    min_size=4,
    max_size=16,
)
policies = st.dictionaries(
    st.sampled_from([*ROLES, "c"]),
    st.fixed_dictionaries({"weight": st.sampled_from([0.5, 1, 3])}, optional={"guarantee": shapes}),
)


def pool_of(capacities):
    pool = Pool(restore=False)
    pool.send(*(node(f"n{i}", capacity) for i, capacity in enumerate(capacities)))
    return pool


def fits(pool, wanted, on, without):
    left = Counter(pool.ledger.nodes[on].spec.resources.amounts)
    for each in pool.ledger.nodes[on].claims.values():
        if each.name not in without:
            left.subtract(each.spec.resources.amounts)
    return all(left[name] >= amount * 1000 for name, amount in wanted.items())


@examples
@given(capacities, wishes, policies)
def test_revocations_stop_even_if_every_victim_comes_back_at_once(capacities, wishes, policies):
    pool = pool_of(capacities)
    claims = {f"c{i}": claim(f"c{i}", **wish) for i, wish in enumerate(wishes)}
    roles = [{"type": "role", "role": role, **policy} for role, policy in policies.items()]
    for event in [*claims.values(), *roles]:
        pool.send(event)
    for _ in range(2 * len(claims)):
        victims = list(pool.ledger.leaving)
        pool.send(*map(release, victims), *map(claims.get, victims))
    assert not pool.ledger.leaving


@examples
@given(capacities, wishes, shapes)
def test_an_owner_is_bound_once_its_victims_release_and_none_was_needless(capacities, wishes, need):
    pool = pool_of(capacities)
    for number, wish in enumerate(wishes):
        pool.send(claim(f"c{number}", **wish))
    while pool.ledger.leaving:
        pool.release(*pool.ledger.leaving)
    lent = [c.name for c in pool.ledger.claims.values() if c.grant and c.grant.tier == "lent"]
    could_fit = any(fits(pool, need, name, lent) for name in pool.ledger.nodes)

    guarantee = {"type": "role", "role": "owner", "guarantee": need}
    answer = pool.send(guarantee, claim("owner", need, role="owner"))
    revokes = answer.of("revoke", **{"for": "owner"})
    victims = {each["claim"] for each in revokes}
    for each in revokes:
        assert not fits(pool, need, each["node"], victims - {each["claim"]})
    pool.release(*victims)
    assert pool.ledger.claims["owner"].bound == could_fit
