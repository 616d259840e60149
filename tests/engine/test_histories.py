"""Seeded histories that mix every feature. Set TALLYARD_TEST_SEEDS=FIRST:END to try others."""

import json
import os
import random
import subprocess

import pytest

from rigs.checkout import TALLYARD
from tallyard.engine import Engine
from tallyard.formats.events import event_from
from tallyard.ledger import snapshot
from tests.support.rounds import Pool
from tests.support.workload import Workload

ROUNDS = 150
SEEDS = range(*map(int, os.environ.get("TALLYARD_TEST_SEEDS", "0:4").split(":")))
GAINERS_THAT_FIT_EARLY = 114, 119, 212


def history(seed, pool):
    """Plays it, and returns each round's time and events."""
    workload = Workload(seed, pool.ledger)
    rounds = []
    for number in range(ROUNDS):
        events = workload.next_round() if number else workload.first_round()
        rounds.append((workload.time, events))
        pool.send(*events, time=workload.time)
    return rounds


@pytest.mark.parametrize("seed", [*SEEDS, *GAINERS_THAT_FIT_EARLY])
def test_caches_change_no_decision_and_the_journal_rebuilds_the_ledger(seed):
    pool = Pool()
    history(seed, pool)
    replayed = Engine("default")
    for record in pool.records:
        replayed.replay(record)
    assert snapshot.dump(replayed.ledger) == snapshot.dump(pool.ledger)


@pytest.mark.parametrize("seed", SEEDS)
def test_crashes_at_random_rounds_change_no_record(seed):
    """After a crash, the last snapshot and the records since are all that is left."""
    unbroken, chance = Pool(restore=False), random.Random(seed)
    engine = Engine("default")
    saved, since, journal = snapshot.dump(engine.ledger), 0, []
    for time, events in history(seed + 1000, unbroken):
        events = list(map(event_from, events))
        if chance.random() < 0.1:
            if chance.random() < 0.5:
                engine.round(time, events)  # decided, but never committed
            engine = Engine.of(snapshot.load(saved))
            for record in journal[since:]:
                engine.replay(record)
        journal.append(engine.round(time, events))
        if chance.random() < 0.1:
            saved, since = snapshot.dump(engine.ledger), len(journal)
    assert journal == unbroken.records


def test_output_does_not_depend_on_the_hash_seed():
    lines = [
        json.dumps([{**event, "pool": f"p{seed}", "time": time} for event in events])
        for seed in range(2000, 2004)
        for time, events in history(seed, Pool(restore=False))
        if events
    ]
    first, second = (
        subprocess.run(
            [*TALLYARD, "simulate", "-", "--json"],
            input="\n".join(lines),
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        for hash_seed in ("1", "2")
    )
    assert first.count('"type":"bind"') > 100
    assert first == second
