"""Victims that have parts of devices, against brute force on one node."""

import random
from itertools import combinations

from tests.support.rounds import GPU, Pool

DEVICES, CPU, NOW = 4, 16, 10**6


def fits(wanted, binds):
    loads = [0] * DEVICES
    for bind in binds:
        for device in bind["devices"][GPU]:
            loads[device] += round(1000 * min(bind["resources"][GPU], 1))
    usable = sum(load + round(1000 * min(wanted[GPU], 1)) <= 1000 for load in loads)
    return (
        usable >= wanted[GPU] and sum(b["resources"]["cpu"] for b in binds) + wanted["cpu"] <= CPU
    )


def work(binds):
    sizes = (max(b["resources"][GPU] / DEVICES, b["resources"]["cpu"] / CPU) for b in binds)
    return sum(size * (NOW - bind["time"] + 1) for size, bind in zip(sizes, binds, strict=True))


def test_it_revokes_whenever_some_victims_would_do_and_those_that_lose_least():
    outcomes = set()
    for seed in range(150):
        chance, pool, running, lower = random.Random(seed), Pool(restore=False), [], []
        pool.node("n", {GPU: DEVICES, "cpu": CPU})
        for number, time in enumerate(sorted(chance.sample(range(NOW // 2), 10))):
            asked = {GPU: chance.choice((0.2, 0.3, 0.4, 0.6, 1)), "cpu": chance.randint(1, 2)}
            if fits(asked, running):
                priority = chance.choice((0, 0, 0, 9))
                running += pool.claim(f"c{number}", asked, time, tier="lent", priority=priority)
                lower += running[-1:] * (priority == 0)
        wanted = {GPU: chance.choice((0.5, 0.7, 0.9, 1, 2, 3)), "cpu": chance.randint(1, 8)}
        choices = [
            victims
            for count in range(len(lower) + 1)
            for victims in combinations(lower, count)
            if fits(wanted, [bind for bind in running if bind not in victims])
        ]
        revoked = pool.claim("urgent", wanted, NOW, tier="lent", priority=5).claims("revoke")
        victims = tuple(bind for bind in lower if bind["claim"] in revoked)
        assert victims in choices if choices else not revoked, seed
        assert work(victims) <= min(map(work, choices), default=0) * (1 + 1e-9), seed
        outcomes.add(min(len(victims), 3) if choices else None)
    assert outcomes == {None, 0, 1, 2, 3}
