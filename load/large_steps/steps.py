"""Single large steps. Each function takes a size, and yields each part's name and CPU time."""

from load.common.busy_pool import BusyPool, MeteredPool
from load.common.engine import no_collection
from load.common.workloads import DEVICES, TEAMS, Shapes, node
from tallyard.simulation.synthetic import PPU

MEMBER_DEVICES = 8


def gang(members):
    """A gang inside its guarantee takes back a whole pool, from claims of one device each."""
    pool, devices = MeteredPool(), members * MEMBER_DEVICES
    lent = {"type": "claim", "resources": {PPU: 1, "cpu": 4}, "tier": "lent"}
    with no_collection():
        pool.send([node(number) for number in range(-(-devices // DEVICES))])
        pool.send([{"type": "role", "role": "owner", "guarantee": {PPU: devices}}])
        pool.send([lent | {"claim": f"lent-{n}", "role": TEAMS[n % 20]} for n in range(devices)])
    pool.time += 1000
    member = {"type": "claim", "role": "owner", "resources": {PPU: MEMBER_DEVICES, "cpu": 32}}
    member["gang"] = {"name": "gang", "size": members}
    yield (
        "the round that revokes",
        pool.round([member | {"claim": f"m{n}"} for n in range(members)]),
    )
    victims, before = pool.take_victims(), pool.seconds
    for victim in victims:
        pool.release([victim])
    if not victims or pool.waiting:
        raise SystemExit(f"{len(victims)} claims were revoked, and {len(pool.waiting)} still wait.")
    yield "all releases, a round each", pool.seconds - before


def frameworks(count):
    """Each has a role of its own, and there are two idle nodes for each."""
    pool = MeteredPool()
    with no_collection():
        pool.send([node(number) for number in range(2 * count)])
    names = [f"framework-{number}" for number in range(count)]
    joining = [{"type": "subscribe", "framework": name, "roles": [name]} for name in names]
    yield "all subscribe", _offering_round(pool, joining, 2 * count)
    offers, pool.offers = pool.offers.values(), {}
    declines = [{"type": "decline", "framework": o.framework, "offers": [o.offer]} for o in offers]
    yield "all decline", _offering_round(pool, declines, 2 * count)


def _offering_round(pool, events, nodes):
    spent = pool.round(events)
    if len(pool.offers) != nodes:
        raise SystemExit(f"{len(pool.offers)} offers were made of {nodes} idle nodes.")
    return spent


def role(backlog):
    """The mean over 20 roles, of a round that changes one's weight and limit."""
    pool = BusyPool(Shapes(), backlog)
    pool.step()
    change = {"type": "role", "weight": 2, "limit": {PPU: 1000}}
    yield "one event", sum(pool.round([change | {"role": team}]) for team in TEAMS) / len(TEAMS)


STEPS = {"gang": (gang, 1024), "frameworks": (frameworks, 500), "role": (role, 20_000)}
"""Each with its full size."""
