"""The work that one guaranteed claim's victims lose, against the least that any victims would."""

from collections import Counter
from itertools import combinations, count
from random import Random

from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.formats.traces import GPU
from tallyard.model.commands import Bind, Revoke

NODES, GPUS = 3, 8
SHAPES = [(1, 1), (1, 1), (1, 2), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (3, 2), (2, 8)]
"""A job's members, and each one's GPUs."""
OVER, LEAST = "work lost / the least, all pools together", "pools where it is the least, %"


def measure(pools, seed):
    found = [_revoke_once(Random(f"{seed}/{number}")) for number in range(pools)]
    found = [(lost, least) for lost, least in found if least]
    return {
        "pools that need victims": len(found),
        OVER: sum(lost for lost, _ in found) / sum(least for _, least in found),
        LEAST: 100 * sum(lost == least for lost, least in found) / len(found),
        "work lost / the least, worst pool": max(lost / least for lost, least in found),
    }


def _revoke_once(chance):
    engine = Engine("default")

    def send(time, *events):
        return engine.round(time, [*map(event_from, events)]).commands

    nodes = [{"type": "node_up", "node": f"n{n}", "resources": {GPU: GPUS}} for n in range(NODES)]
    send(0, *nodes, {"type": "role", "role": "owner", "guarantee": {GPU: NODES * GPUS}})
    jobs, time, numbers = {}, 0, count()
    for _ in range(12):
        time += round(chance.lognormvariate(14, 1.5))
        claims = _job(f"job{next(numbers)}", *chance.choice(SHAPES), role="guest", tier="lent")
        if binds := [each for each in send(time, *claims) if type(each) is Bind]:
            jobs[_job_of(binds[0])] = binds
        else:
            send(time, *({"type": "release", "claim": each["claim"]} for each in claims))
    time += round(chance.lognormvariate(14, 1.5))
    size, gpus = chance.choice(SHAPES)
    commands = send(time, *_job("owner", size, gpus, role="owner"))
    victims = {_job_of(each) for each in commands if type(each) is Revoke}

    def lost(names):
        return sum(_gpus(bind) * (time - bind.time) for name in names for bind in jobs[name])

    def fits_without(names):
        taken = Counter()
        for bind in (bind for name in jobs.keys() - names for bind in jobs[name]):
            taken[bind.node] += _gpus(bind)
        return sum((GPUS - taken[node["node"]]) // gpus for node in nodes) >= size

    assert fits_without(victims), "the victims do not make room for the owner"
    choices = (names for n in range(len(jobs) + 1) for names in combinations(jobs, n))
    return lost(victims), min(map(lost, filter(fits_without, choices)))


def _job(name, size, gpus, **fields):
    fields |= {"gang": {"name": name, "size": size}} if size > 1 else {}
    common = {"type": "claim", "resources": {GPU: gpus}, **fields}
    return [common | {"claim": f"{name}.{rank}"} for rank in range(size)]


def _job_of(command):
    return command.claim.partition(".")[0]


def _gpus(bind):
    return len(bind.devices[GPU])
