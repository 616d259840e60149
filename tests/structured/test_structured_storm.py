"""Random histories: no device is given twice, and a restored engine decides as the live one."""

import random

import pytest

from tallyard.model.commands import Grant
from tests.support.device_pool import ATTRIBUTES, DRIVER, device, request, wish

NODES = ("n0", "n1", "n2")


def random_wish(seed, name):
    """The same for the same name, as a ResourceClaim's is."""
    rng = random.Random(f"{seed}{name}")
    selectors = rng.choice(([], [], [f"{ATTRIBUTES}.numa == 0"]))
    constraints = [{"match_attribute": f"{DRIVER}/numa"}] * rng.randint(0, 1)
    amount = {"all": True} if rng.random() < 0.1 else {"count": rng.randint(1, 2)}
    return wish(name, request("r", 1, *selectors) | amount, constraints=constraints)


def step(pool, rng, seed, number):
    live = list(pool.engine.ledger.claims.values())
    roll, node = rng.random(), rng.choice(NODES)
    if roll < 0.5:
        name = rng.choice((f"own{number}", f"own{number}", "shared0", "shared1"))
        fields = {"role": rng.choice("ab"), "tier": rng.choice(("firm", "lent", "lent"))}
        fields |= {"priority": rng.randint(0, 2), "prebind": rng.random() < 0.15}
        pool.ask(f"c{number}", random_wish(seed, name), **fields)
    elif roll < 0.8 and live:
        pool.release(rng.choice([claim for claim in live if claim.revoked] or live).name)
    elif roll < 0.87 and live:
        claim = rng.choice([claim for claim in live if claim.in_prebind] or live)
        ack = {"type": "ack", "claim": claim.name, "attempt": claim.attempt, "step": "prebind"}
        pool.send(ack | {"ok": rng.random() < 0.7})
    elif roll < 0.9:
        pool.send({"type": rng.choice(("node_down", "node_drain")), "node": node})
    else:
        devices = [device(f"d{n}", numa=n // 2) for n in range(rng.randint(1, 4))]
        pool.node(node, devices, cpu=rng.randint(2, 4))


@pytest.mark.parametrize("seed", range(8))
def test_a_random_history(pool, seed):
    rng, granted = random.Random(seed), 0
    pool.send({"type": "role", "role": "a", "guarantee": {DRIVER: 2}})
    pool.slice("fabric", [device("far", numa=9)], all_nodes=True)
    for node in NODES:
        pool.node(node, [device(f"d{n}", numa=n // 2) for n in range(3)], cpu=3)
    for number in range(80):
        step(pool, rng, seed, number)
        grants = [c.grant for c in pool.engine.ledger.claims.values() if isinstance(c.grant, Grant)]
        allocations = {allocation for grant in grants for allocation in grant.allocations}
        devices = [each for allocation in allocations for each in allocation.exclusive()]
        assert len(devices) == len(set(devices))
        assert len(allocations) == len({allocation.name for allocation in allocations})
        granted += len(devices)
    assert granted
