from tests.support.rounds import Pool

MINUTE, HOUR, GI = 60_000, 3_600_000, 2**30
USAGE = {"estimator": "usage"}


def usage(time=None, system=None, node="n1", **claims):
    """A bare number is CPU."""

    def used(amount):
        return amount if isinstance(amount, dict) else {"cpu": amount}

    event = {"type": "usage", "node": node, "claims": {k: used(v) for k, v in claims.items()}}
    return event | {"time": time} | ({"system": used(system)} if system else {})


def report(pool, time, **claims):
    return pool.send(usage(time, **claims), time=time)


def supply(pool, resource="cpu", node="n1"):
    return pool.ledger.nodes[node].supply.amounts.get(resource, 0) / 1000


def owned(setting=USAGE, restore=True, **settings):
    """A node of 16 cores, all held by the throttleable claim `owner`."""
    pool = Pool(restore, oversubscription=setting, **settings)
    pool.node("n1", {"cpu": 16, "memory": 64 * GI})
    pool.claim("owner", {"cpu": 16, "memory": 64 * GI}, throttleable=True)
    return pool


def settle(pool, until=2 * HOUR, **claims):
    for time in range(0, until + 1, 4 * MINUTE):
        report(pool, time, **claims)
    return time
