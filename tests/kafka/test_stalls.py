"""A long round, a failing engine, an expired producer: none stops more than it must."""

import asyncio
import json
import os
import threading
import time
from dataclasses import replace
from types import SimpleNamespace

from rigs.kafka import new_connection, until_decided
from tallyard.agents import pools, quarantine, term, transactions
from tallyard.client import Client
from tallyard.engine import Engine
from tallyard.formats import confluent, wire
from tallyard.kafka.local_broker import LocalBroker
from tallyard.kafka.topics import ensure_topics, partition_of
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.events import Release
from tests.kafka.helpers import (
    HOME,
    OTHER_POOL,
    PARTITIONS,
    assert_sound,
    brief,
    claim,
    eventually,
    findings,
    messages,
    node,
    produce,
    release,
    running,
    sample,
    stall,
    tag,
    take,
)
from tests.support.registry import SmallRegistry

NEIGHBOUR = next(name for name in "abcdef" if partition_of(name, PARTITIONS) == HOME)
LONG_ROUND_SECONDS = float(os.environ.get("LONG_ROUND_SECONDS", 0))
"""Set it to 70 to run that test with the real time-outs."""


async def test_a_long_round_commits_once_and_holds_up_no_other_partition(
    kafka, client, commands, monkeypatch
):
    sound, runs, may_end = Engine.round, [], threading.Event()

    def slow(self, now, events, sources=()):
        if any(getattr(event, "claim", None) == "slow" for event in events):
            runs.append(time.monotonic())
            may_end.wait()
        return sound(self, now, events, sources)

    monkeypatch.setattr(Engine, "round", slow)
    monkeypatch.setattr(term, "SLICE_EVENTS", 2)
    if not LONG_ROUND_SECONDS:
        monkeypatch.setattr(transactions, "COMMIT_SECONDS", 3)
        monkeypatch.setattr(term, "STALL_SECONDS", 1)
    # The first slice's transaction is in flight when the long round begins.
    await client.send(node(), claim("quick"), claim("slow"))
    async with running(kafka, ready=False) as worker:
        try:
            assert "a round of pool 'default' has run for" in await stall(worker, "long_round")
            assert brief(await take(commands, 1)) == [("bind", "quick")]
            await client.send(node(pool=OTHER_POOL), claim("a", pool=OTHER_POOL))
            assert await take(client.commands(OTHER_POOL, from_start=True), 1)
            assert await worker.metrics.scrape()
            await asyncio.sleep(runs[0] + (LONG_ROUND_SECONDS or 3.5) - time.monotonic())
        finally:
            may_end.set()
        assert brief(await take(commands, 1)) == [("bind", "slow")]
    assert len(runs) == 1 and sample(worker, "doubts_total") == 0


def break_timers(monkeypatch):
    """From the time that a prebind of pool `default` is overdue, its rounds raise."""
    sound, broken = Engine.round, []

    def breaks(self, *arguments):
        record = sound(self, *arguments)
        if self.ledger.pool == "default" and (broken or "unreserve" in map(tag, record.commands)):
            broken.append(record)
            raise IndexError("a bug")
        return record

    monkeypatch.setattr(Engine, "round", breaks)
    return lambda: monkeypatch.setattr(Engine, "round", sound)


async def test_a_pool_whose_timer_raises_is_set_aside_alone_and_loses_no_event(
    kafka, client, commands, monkeypatch
):
    mend, big = break_timers(monkeypatch), ["x" * 400_000]
    monkeypatch.setattr(pools, "MOST_HELD_BYTES", 1_000_000)
    async with running(kafka, snapshot_every=1) as worker:
        await client.send({"type": "pool", "prebind_timeout_ms": 300, "retry_ms": 60_000}, node())
        await client.send(claim("a", prebind=True))
        await take(commands, 1)
        assert "pool 'default' is set aside" in await stall(worker, "set_aside")
        assert worker.why_not_ready(in_detail=False) == [f"partition {HOME}: set_aside"]
        assert sample(worker, "pool_set_aside", pool="default") == 1
        usage = {"type": "usage", "node": "n1", "claims": {}}
        held = [claim("b", command=big), claim("c", command=big), release("b"), usage]
        await client.send(*held, claim("too much", command=big))
        await client.send(node(pool=NEIGHBOUR), claim("x", pool=NEIGHBOUR))
        assert brief(await take(client.commands(NEIGHBOUR, from_start=True), 1)) == [("bind", "x")]
        await until_decided(kafka)
        [said] = await findings(kafka, "progress")
        assert said.startswith("failed: pool 'default' is set aside") and "a bug" in said
    async with running(kafka, ready=False) as worker:
        await stall(worker, "set_aside")
    mend()
    assert (
        "3 wait for a pool that is set aside; 2 were dropped" in (await assert_sound(kafka)).detail
    )
    assert b"too much" in (await messages(kafka, "rejected"))[0].value
    async with running(kafka):
        await client.send(claim("d"))
        found = [one for one in brief(await take(commands, 4)) if one != ("unreserve", "a")]
        assert found == [("bind", "b"), ("bind", "c"), ("bind", "d")]
        assert await findings(kafka, "progress") == []
    assert "wait for" not in (await assert_sound(kafka)).detail


async def test_a_pool_that_is_set_aside_is_tried_again(kafka, client, commands, monkeypatch):
    mend = break_timers(monkeypatch)
    monkeypatch.setattr(quarantine, "RETRY_MS", 1500)
    async with running(kafka) as worker:
        await client.send({"type": "pool", "prebind_timeout_ms": 100, "retry_ms": 60_000}, node())
        await client.send(claim("a", prebind=True))
        await stall(worker, "set_aside")
        await client.send(claim("b"))
        mend()
        assert ("bind", "b") in brief(await take(commands, 3))
        await eventually(worker.is_ready)
    assert (await assert_sound(kafka)).outcome == "passed"


async def test_a_registry_that_is_down_is_reported_and_costs_no_recovery(
    kafka, client, monkeypatch
):
    monkeypatch.setattr(term, "STALL_SECONDS", 0.5)
    monkeypatch.setattr(confluent, "_RETRY_SECONDS", ())
    with SmallRegistry() as server:
        value = confluent.Registry(server.url).reframe(wire.encode(Release(claim="a")), "claims")
        server.failures = 1000
        async with running(replace(kafka, schema_registry=server.url)) as worker:
            await produce(kafka, "claims", HOME, value)
            assert "cannot use the schema registry" in await stall(worker, "schemas")
            server.failures = 0
            await eventually(lambda: sample(worker, "events_total") == 1)
    assert sample(worker, "doubts_total") == 0


async def test_an_expired_transactional_id_costs_no_recovery(broker, tmp_path, monkeypatch):
    renew, renewals = transactions.Transactions._renew, []

    async def counted(self, partitions):
        renewals.append(self)
        await renew(self, partitions)

    monkeypatch.setattr(transactions.Transactions, "_renew", counted)
    settings = {
        "transactional.id.expiration.ms": "1500",
        "transaction.remove.expired.transaction.cleanup.interval.ms": "100",
        "producer.id.expiration.ms": "1500",
        "producer.id.expiration.check.interval.ms": "100",
    }
    local = LocalBroker(tmp_path, settings=settings)
    local.start()
    try:
        kafka = new_connection(local.address)
        await ensure_topics(kafka, partitions=1)
        async with running(kafka, partitions=1) as worker, Client(kafka) as client:
            commands = client.commands(from_start=True)
            await client.send(node(cpu=100))
            while not renewals:
                await asyncio.sleep(3)
                await client.send(claim(name := f"c{time.monotonic()}"))
                assert brief(await take(commands, 1)) == [("bind", name)]
        assert (sample(worker, "recovery_seconds_count"), sample(worker, "doubts_total")) == (1, 0)
        await assert_sound(kafka)
    finally:
        local.stop(kill=True)


def test_input_that_is_held_and_decided_in_one_transaction_is_not_recorded_as_held(kafka):
    aside = quarantine.Quarantine(pools={"default": quarantine.SetAside("a bug", until=5)})
    partition = pools.Pools(WriterSchemas(kafka), kafka, 0, 1, aside, pools.Output())
    value = json.dumps(claim("a")).encode()
    message = SimpleNamespace(topic="t", partition=0, offset=0, key=None, value=value, headers=())
    partition.decide([("claims", message)], 4)
    assert (len(partition.outbox.held), partition.outbox.events) == (1, 0)
    partition.decide([], 5)
    assert (len(partition.outbox.held), partition.outbox.events) == (0, 1)
