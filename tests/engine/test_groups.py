"""Affinity, anti-affinity, spreading, volume limits and budgets."""

import random
from collections import Counter

import pytest

from tallyard.ledger import snapshot
from tests.support.rounds import Pool, claim, node, release

CPU = {"cpu": 1}
WEB = {"groups": ["web"]}
APART = WEB | {"apart": [{"group": "web"}]}


def zoned(zones="aab", cpu=4, **settings):
    pool = Pool(**settings)
    pool.send(*(node(f"{z}{n}", {"cpu": cpu}, labels={"zone": z}) for n, z in enumerate(zones)))
    return pool


def where(commands):
    return commands.one("bind")["node"]


def regroup(name, *groups):
    return {"type": "regroup", "claim": name, "groups": groups}


def test_members_keep_apart_and_one_waits_until_another_leaves():
    pool = zoned("ab")
    assert {where(pool.claim(name, CPU, **APART)) for name in "xy"} == {"a0", "b1"}
    assert "apart from group web" in pool.claim("z", CPU, **APART).one("pending")["detail"]
    assert pool.claim("other", CPU).of("bind")
    assert pool.release("x").claims("bind") == ["z"]


def test_a_running_claims_rule_binds_newcomers_in_its_whole_domain():
    pool = zoned()
    pool.claim("shy", {"cpu": 4}, adopt={"node": "a0"}, apart=[{"group": "web", "label": "zone"}])
    assert where(pool.claim("x", {"cpu": 4}, **WEB)) == "b2"
    assert pool.claim("y", CPU, **WEB).of("pending")
    assert pool.claim("z", CPU, **WEB).of("pending")
    assert pool.send(regroup("y")).claims("bind") == ["y"]
    assert pool.release("shy").claims("bind") == ["z"]


def test_near_waits_for_a_member_unless_it_may_be_the_first():
    pool, near = zoned(), [{"group": "web", "label": "zone"}]
    assert "near group web" in pool.claim("cache", CPU, near=near).one("pending")["detail"]
    pool.claim("web", {"cpu": 4}, adopt={"node": "a0"})
    assert where(pool.send(regroup("web", "web"))) == "a1"
    own = {"groups": ["db"], "near": [{"group": "db", "label": "zone"}]}
    assert where(pool.claim("first", {"cpu": 4}, **own)) == "b2"
    assert pool.claim("second", CPU, **own).of("pending")


NEAR_WEB = {"near": [{"group": "web", "label": "zone"}]}


def members(*rules, **fields):
    gang = {"name": "g", "size": len(rules)}
    return [claim(f"m{n}", {"cpu": 4}, gang=gang, **own, **fields) for n, own in enumerate(rules)]


@pytest.mark.parametrize(
    "rules",
    [[WEB | NEAR_WEB] * 6, [*[NEAR_WEB] * 3, WEB, *[NEAR_WEB] * 2], [{}, *[WEB | NEAR_WEB] * 6]],
    ids=["all alike", "near a leader", "with an outsider"],
)
def test_members_that_must_be_near_each_other_find_the_one_zone_that_holds_them(rules):
    binds = zoned("aaaaabbbbbbccccc").send(*members(*rules))
    zones = {bind["node"][0] for bind in binds.of("bind") if rules[int(bind["claim"][1:])]}
    assert (len(binds.of("bind")), zones) == (len(rules), {"b"})


def test_such_members_revoke_in_that_zone():
    pool = zoned("aaaaabbbbbbccccc")
    for name in list(pool.ledger.nodes):
        pool.claim(name, {"cpu": 4}, tier="lent", adopt={"node": name})
    victims = pool.send(*members(*[WEB | NEAR_WEB] * 6, priority=1)).claims("revoke")
    assert [name[0] for name in victims] == ["b"] * 6
    assert len(pool.release(*victims).of("bind")) == 6


@pytest.mark.parametrize(
    ("rule", "bound"),
    [
        ({}, 3),
        ({"max_skew": 2}, 4),
        ({"min_domains": 3}, 2),
        ({"among": [[[{"key": "zone", "operator": "In", "values": ["a"]}]]]}, 5),
    ],
)
def test_a_full_domain_holds_a_spread_back(rule, bound):
    pool = zoned("a")
    pool.node("b", CPU, labels={"zone": "b"})
    pool.node("unlabelled", {"cpu": 9})
    spread = [{"group": "web", "label": "zone"} | rule]
    assert (
        len(pool.send(*(claim(f"c{n}", CPU, spread=spread, **WEB) for n in range(7))).of("bind"))
        == bound
    )


def test_a_gangs_members_count_for_each_other():
    pool, gang = zoned("ab"), {"name": "g", "size": 3}
    assert not pool.send(*(claim(name, CPU, gang=gang, **APART) for name in "xyz")).of("bind")
    assert len({bind["node"] for bind in pool.node("c", CPU).of("bind")}) == 3


def test_a_claim_revokes_just_the_peer_in_its_way_and_nobody_slips_in():
    pool = zoned("a")
    pool.claim("old", CPU, tier="lent", **WEB)
    pool.claim("bystander", CPU, tier="lent")
    assert pool.claim("new", CPU, priority=1, apart=APART["apart"]).claims("revoke") == ["old"]
    assert pool.claim("sly", CPU, **WEB).of("pending")
    assert pool.release("old").claims("bind") == ["new"]


def test_no_room_is_planned_for_a_claim_that_its_peers_keep_out():
    pool = zoned("a", starvation_ms=10)
    pool.claim("x", CPU, **APART)
    pool.claim("y", CPU, **APART)
    pool.send({"type": "tick"}, time=100)
    assert pool.claim("other", {"cpu": 3}, time=101).of("bind")


def test_a_starving_claim_is_planned_where_its_peers_allow():
    pool = zoned("ab", starvation_ms=10)
    pool.claim("x", {"cpu": 1}, adopt={"node": "a0"}, **WEB)
    pool.claim("filler", {"cpu": 3}, adopt={"node": "b1"})
    pool.claim("y", {"cpu": 2}, **APART)
    pool.send({"type": "tick"}, time=100)
    assert list(pool.ledger.claims["y"].plan.seats) == ["b1"]


def test_a_volume_that_claims_share_counts_once():
    pool = Pool()
    pool.node("n", {"cpu": 8}, volume_limits={"disk": 2})
    for name, volumes in {"x": ["v1"], "y": ["v1", "v2"], "z": ["v2"]}.items():
        assert pool.claim(name, CPU, volumes={"disk": volumes, "free": ["f"]}).of("bind")
    assert (
        "volumes of disk" in pool.claim("w", CPU, volumes={"disk": ["v3"]}).one("pending")["detail"]
    )
    assert not pool.release("x").of("bind")
    assert pool.release("y").claims("bind") == ["w"]


@pytest.mark.parametrize(
    ("allowed", "victims"), [(0, {"p", "q"}), (1, {"w2", "q"}), (2, {"w1", "w2"})]
)
def test_victims_beyond_a_budget_come_last(allowed, victims):
    pool = zoned("abcd", cpu=1)
    pool.send({"type": "budget", "group": "web", "revocations": allowed})
    for time, name in enumerate(("p", "q", "w1", "w2")):
        pool.claim(name, CPU, time, tier="lent", groups=["web"] * (name[0] == "w"))
    urgent = [claim(f"u{n}", CPU, priority=1) for n in range(4)]
    assert set(pool.send(*urgent[:2], time=9).claims("revoke")) == victims
    assert len(pool.send(*urgent[2:], time=9).of("revoke")) == 2


def test_a_claim_that_may_not_revoke_holds_no_alike_claim_back():
    pool = zoned("a", cpu=1)
    pool.claim("guest", CPU, tier="lent")
    assert pool.claim("polite", CPU, priority=1, may_revoke=False).kinds == ["pending"]
    assert pool.claim("pushy", CPU, priority=1).one("revoke")["for"] == "pushy"


def test_a_claim_may_take_longer_over_its_prebind():
    pool = zoned("a")
    pool.claim("slow", CPU, prebind=True, prebind_timeout_ms=600_000)
    assert not pool.send({"type": "tick"}, time=599_999)
    assert pool.send({"type": "tick"}, time=600_000).one("unreserve")["reason"] == "timeout"


def allows(ledger, spec, host):
    """The rules, written out plainly."""

    def domain(label, node):
        return node.name if label is None else node.spec.labels.get(label)

    placed = [(c.spec, ledger.nodes[c.grant.node]) for c in ledger.claims.values() if c.grant]

    def members(rule):
        return Counter(domain(rule.label, n) for s, n in placed if rule.group in s.groups)

    def is_beside(rule, other):
        return domain(rule.label, host) is not None and domain(rule.label, other) == domain(
            rule.label, host
        )

    for other, there in placed:
        for one, two in ((spec, other), (other, spec)):
            if any(rule.group in two.groups and is_beside(rule, there) for rule in one.apart):
                return False
    for rule in (*spec.near, *spec.spread):
        here, counts = domain(rule.label, host), members(rule)
        del counts[None]
        if here is None:
            return False
        if rule in spec.near and not counts[here] and (counts or rule.group not in spec.groups):
            return False
        fewest = min(counts[d] for n in ledger.nodes.values() if (d := domain(rule.label, n)))
        if rule in spec.spread and counts[here] + (rule.group in spec.groups) - fewest > 1:
            return False
    return True


@pytest.mark.parametrize("seed", range(3))
def test_every_bind_keeps_the_rules_and_nothing_that_they_allow_waits(seed):
    rng, pool = random.Random(seed), zoned("aabbc", cpu=3)
    pool.node("unlabelled", {"cpu": 3})
    ledger = pool.ledger
    for number in range(120):
        groups, names = [group for group in "xyz" if rng.random() < 0.4], sorted(ledger.claims)
        if names and rng.random() < 0.45:
            name = rng.choice(names)
            pool.send(release(name) if rng.random() < 0.8 else regroup(name, *groups))
        else:
            kinds = [kind for kind in ("apart", "near", "spread") if rng.random() < 0.3]
            rules = {
                k: [{"group": rng.choice("xyz"), "label": rng.choice(("zone", None))}]
                for k in kinds
            }
            before = snapshot.load(snapshot.dump(ledger))
            for bind in pool.claim(name := f"c{number}", CPU, groups=groups, **rules).of(
                "bind", claim=name
            ):
                assert allows(before, ledger.claims[name].spec, before.nodes[bind["node"]])
        roomy = [each for each in ledger.nodes.values() if each.room.free["cpu"]]
        assert not any(allows(ledger, c.spec, n) for c in ledger.waiting.values() for n in roomy)


@pytest.mark.parametrize("seed", range(3))
def test_revocation_gangs_and_plans_keep_the_rules(seed):
    """`Pool` audits each round, `apart` included, and decides it again with no caches."""
    rng, pool, revoked = random.Random(seed), zoned("aabbc", cpu=3, starvation_ms=20), 0
    pool.send({"type": "budget", "group": "x", "revocations": 1})
    for time in range(150):
        names = sorted(pool.ledger.leaving) or sorted(pool.ledger.claims)
        if names and rng.random() < 0.45:
            events = [release(rng.choice(names))]
        else:
            fields = {
                "groups": [g for g in "xy" if rng.random() < 0.5],
                "priority": rng.randrange(3),
            }
            for kind in (kind for kind in ("apart", "near", "spread") if rng.random() < 0.25):
                fields[kind] = [{"group": rng.choice("xy"), "label": rng.choice(("zone", None))}]
            size = rng.choice((1, 1, 1, 2))
            fields |= {"gang": {"name": f"g{time}", "size": size}} if size > 1 else {}
            fields |= {
                "tier": rng.choice(("lent", "lent", "firm")),
                "may_revoke": rng.random() < 0.8,
            }
            events = [
                claim(f"c{time}-{n}", {"cpu": rng.randint(1, 2)}, **fields) for n in range(size)
            ]
        revoked += len(pool.send(*events, time=time).of("revoke"))
    assert revoked
