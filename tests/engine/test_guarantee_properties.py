"""An owner's claim in random small pools, against a model that tries every choice of victims."""

import random
from collections import Counter

from tests.support.rounds import GPU, Pool, claim, node
from tests.support.small_pools import SmallPool

SEEDS = range(300)


def test_an_owner_runs_whenever_any_victims_would_let_it_and_none_could_be_spared():
    revoked_for = 0
    for seed in SEEDS:
        pool = SmallPool(seed)
        pool.fill()
        jobs, choices = pool.lent_jobs(), pool.choices()
        names = pool.ask()
        victims = set(pool.revoked)
        assert victims in (choices or [set()]), seed
        for job in jobs:
            assert not (job <= victims and pool.could_run_without(victims - job)), seed
        pool.release(victims)
        assert [name in pool.running for name in names] == [bool(choices)] * len(names), seed
        revoked_for += bool(victims)
    assert revoked_for > len(SEEDS) // 3


def test_revocation_stops_though_every_victim_asks_again():
    for seed in SEEDS[:100]:
        pool = SmallPool(seed)
        pool.fill()
        pool.ask()
        for _ in range(len(pool.specs)):
            again = [pool.specs[name] for name in pool.revoked]
            pool.release(list(pool.revoked))
            pool.send(again)
        assert not pool.revoked, seed


def test_others_take_all_but_what_guarantees_need_beyond_their_own_reservations():
    for seed in SEEDS[:60]:
        chance, pool, reserved = random.Random(seed), Pool(), Counter()
        for number in range(3):
            parts = {role: chance.randint(1, 2) for role in chance.sample(["a", "b", "lab"], 2)}
            reserved.update(parts)
            reservations = {role: {GPU: count} for role, count in parts.items()}
            pool.send(node(f"n{number}", {GPU: 8}, reservations=reservations))
        promised = {role: chance.randint(1, 6) for role in "ab"}
        for role, count in promised.items():
            pool.role(role, guarantee={GPU: count})

        def bound(role, count, pool=pool):
            claims = (claim(f"{role}{number}", {GPU: 1}, role=role) for number in range(count))
            return len(pool.send(*claims).of("bind"))

        kept = sum(max(count - reserved[role], 0) for role, count in promised.items())
        assert bound("guest", 24) == 24 - reserved.total() - kept, seed
        assert bound("lab", 24) == reserved["lab"], seed
        assert {role: bound(role, count) for role, count in promised.items()} == promised, seed
