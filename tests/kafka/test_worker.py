import asyncio
import random
import time

from rigs.waiting import PATIENCE_SECONDS
from tallyard.agents import inbox, term
from tallyard.agents import worker as worker_module
from tallyard.agents.faust_hooks import _Thread
from tallyard.agents.recovery import Recovery
from tallyard.agents.transactions import Transactions
from tallyard.engine import Engine
from tallyard.formats.journal_topic import Chunk, unpack
from tallyard.kafka.inputs import AFTER
from tallyard.kafka.topics import admin_client
from tests.kafka.helpers import (
    ELSEWHERE,
    HOME,
    OTHER_POOL,
    assert_sound,
    brief,
    claim,
    eventually,
    journal,
    messages,
    node,
    produce,
    release,
    running,
    sample,
    tag,
    take,
)


async def test_events_that_wait_in_kafka_take_effect_in_the_order_sent(kafka, client, commands):
    events = []
    for n in range(20):
        events += [node(f"n{n}", 1), claim(f"c{n}"), {"type": "node_down", "node": f"n{n}"}]
    await client.send(*events, node(), claim("brief"), release("brief"), claim("last", 8))
    async with running(kafka):
        found = await take(commands, 42)
    expected = [(kind, f"c{n}") for n in range(20) for kind in ("bind", "revoke")]
    assert brief(found) == [*expected, ("bind", "brief"), ("bind", "last")]
    assert [c for record in await journal(kafka) for c in record.commands] == found


async def test_unreadable_input_is_rejected_with_its_place_and_kept_whole(kafka, client, commands):
    garbage = [b"\xff not json", None, random.Random(1).randbytes(2_500_000)]
    async with running(kafka) as worker:
        near = await produce(kafka, "claims", HOME, *garbage)
        first = await take(commands, 3)
        far = await produce(kafka, "nodes", ELSEWHERE, *garbage)
        second = await take(commands, 3)
        await produce(kafka, "nodes", HOME, node())
        await client.send(claim("a"))
        assert brief(await take(commands, 1)) == [("bind", "a")]
        assert sample(worker, "commands_total", pool="default", type="reject") == 6
    places = [(kafka.topic("claims"), HOME, offset) for offset in near]
    places += [(kafka.topic("nodes"), ELSEWHERE, offset) for offset in far]
    assert [(c.topic, c.partition, c.offset) for c in first + second] == places
    kept = {}
    for message in await messages(kafka, "rejected"):
        kept[message.key.decode()] = kept.get(message.key.decode(), b"") + message.value
    assert kept == {
        ":".join(map(str, place)): value or b""
        for place, value in zip(places, garbage * 2, strict=True)
    }


async def test_policy_counts_only_on_the_policy_topic(kafka, client, commands):
    async with running(kafka):
        await produce(kafka, "claims", HOME, {"type": "role", "role": "*", "limit": {"cpu": 0}})
        [reject] = await take(commands, 1)
        await client.send(node(), claim("a"))
        assert brief(await take(commands, 1)) == [("bind", "a")]
    assert "belongs on the policy topic" in reject.reason


async def test_misplaced_events_reach_their_pool_once_and_in_order(kafka, client, commands):
    await client.send(node(cpu=1000))
    names = [f"c{n}" for n in range(600)]
    for half in (names[:300], names[300:]):
        await produce(kafka, "claims", ELSEWHERE, *map(claim, half))
        async with running(kafka):
            assert brief(await take(commands, 300)) == [("bind", name) for name in half]
    sources = [s for record in await journal(kafka) for s in record.sources if s]
    assert sources[1:] == [(kafka.topic("claims"), ELSEWHERE, offset) for offset in range(600)]
    await assert_sound(kafka)


async def test_a_false_after_header_only_delays(kafka, client, commands, monkeypatch):
    monkeypatch.setattr(inbox, "PATIENCE_SECONDS", 0.2)
    await client.send(node())
    await produce(kafka, "claims", HOME, claim("a"), headers=[(AFTER, b"nodes:999")])
    async with running(kafka):
        assert brief(await take(commands, 1)) == [("bind", "a")]


async def test_timers_fire_and_time_without_an_owner_does_not_count(kafka, client, commands):
    async with running(kafka):
        await client.send({"type": "pool", "prebind_timeout_ms": 2000}, node())
        await client.send(claim("a", prebind=True))
        [prebind] = await take(commands, 1)
    owned_until = (await journal(kafka))[-1]
    await asyncio.sleep(2)
    async with running(kafka):
        [unreserve] = await take(commands, 1)
    assert (tag(unreserve), unreserve.reason) == ("unreserve", "timeout")
    resumed = (await journal(kafka))[owned_until.seq]
    assert tag(resumed.events[0]) == "resume"
    assert unreserve.time - prebind.time >= 2000 + resumed.time - owned_until.time or (
        owned_until.time >= unreserve.time  # A stalled machine let the first worker time it out.
    )


async def test_a_round_larger_than_a_kafka_message_commits_and_recovers(kafka, client, commands):
    noise = random.Random(2)
    big = [claim(f"c{n}", command=[noise.randbytes(300_000).hex()]) for n in range(16)]
    await client.send(*big, node(cpu=16))
    async with running(kafka):
        found = await take(commands, 32)
    assert [c.command for c in found[16:]] == [tuple(one["command"]) for one in big]
    envelopes = [unpack(message.value) for message in await messages(kafka, "journal")]
    assert max(e.parts for e in envelopes if isinstance(e, Chunk)) > 8
    async with running(kafka):
        await client.send(claim("more"))
        assert brief(await take(commands, 1)) == [("pending", "more")]


async def test_a_fenced_worker_drops_its_memory_and_recovers(kafka, client, commands):
    async with running(kafka) as worker:
        await client.send(node(cpu=1))
        await eventually(lambda: journal(kafka))
        async with Transactions(kafka, HOME):
            pass
        await client.send(claim("a"), claim("b"))
        assert brief(await take(commands, 2)) == [("bind", "a"), ("pending", "b")]
    assert sample(worker, "doubts_total") == 1


async def test_nothing_commits_after_a_failed_send(kafka, client, commands, monkeypatch):
    batches = Transactions._batches

    def too_large_once(self, sent):
        if any(key == b"default" and b"zzz" in value for key, value, _ in sent):
            monkeypatch.undo()
            sent = [(None, bytes(5 << 20), ())]
        return batches(self, sent)

    async with running(kafka) as worker:
        monkeypatch.setattr(Transactions, "_batches", too_large_once)
        await client.send(node(), claim("zzz"))
        found = await take(commands, 1)
    assert sample(worker, "doubts_total") == 1
    assert [c for record in await journal(kafka) for c in record.commands] == found


async def test_an_event_that_breaks_the_engine_is_rejected(kafka, client, commands, monkeypatch):
    sound = Engine.round

    def breaks(self, time, events, sources=()):
        if any(tag(event) == "claim" and event.claim == "bad" for event in events):
            raise IndexError("a bug")
        return sound(self, time, events, sources)

    monkeypatch.setattr(Engine, "round", breaks)
    await client.send(node(), claim("a"), claim("bad"), claim("b"))
    async with running(kafka):
        found = await take(commands, 3)
    assert brief(found) == [("bind", "a"), ("reject", "bad"), ("bind", "b")]
    assert "internal error" in found[1].reason


async def test_a_flooded_pool_fills_no_memory_and_stalls_no_other(kafka, client, monkeypatch):
    monkeypatch.setattr(inbox, "CAPACITY", inbox.CAPACITY._replace(messages=500))
    flood, held, add = 20_000, [], inbox.Inbox.add

    def measured_add(self, lane, fetched):
        held.append(len(lane.messages))
        add(self, lane, fetched)

    monkeypatch.setattr(inbox.Inbox, "add", measured_add)
    await produce(kafka, "claims", HOME, *(release(f"{n:0200}") for n in range(flood)))
    await client.send(node(pool=OTHER_POOL), claim("a", pool=OTHER_POOL))
    async with running(kafka) as worker:
        [bind] = await take(client.commands(OTHER_POOL, from_start=True), 1)
        await eventually(lambda: sample(worker, "events_total") == flood + 2)
    assert len(held) > 5 and max(held) < 500
    assert bind.time < (await journal(kafka))[-1].time


async def test_the_groups_offsets_show_no_lag_once_all_is_decided(kafka, client):
    async def committed():
        async with admin_client(kafka) as admin:
            offsets = await admin.list_consumer_group_offsets(kafka.group)
        return sum(found.offset for found in offsets.values()) == 3

    async with running(kafka):
        await client.send(node(), claim("a"), claim("b"))
        assert await eventually(committed)


async def test_timers_stop_while_the_broker_is_silent(kafka, client, commands, monkeypatch):
    pull, silent_until = _Thread.pull, 0.0

    async def unanswered(self):
        news = await pull(self)
        await asyncio.sleep(max(0, silent_until - time.monotonic()))
        return news

    def fall_silent(self, *arguments):
        nonlocal silent_until
        record = decide(self, *arguments)
        if any(tag(command) == "prebind" for command in record.commands):
            silent_until = time.monotonic() + 3
        return record

    decide = Engine.round
    monkeypatch.setattr(_Thread, "pull", unanswered)
    monkeypatch.setattr(Engine, "round", fall_silent)
    monkeypatch.setattr(term, "DEAF_SECONDS", 0.9)
    await client.send({"type": "pool", "prebind_timeout_ms": 2500}, node())
    await client.send(claim("a", prebind=True))
    async with running(kafka):
        await take(commands, 1)
        await client.send(
            {"type": "ack", "claim": "a", "attempt": 1, "step": "prebind", "ok": True}
        )
        assert brief(await take(commands, 1)) == [("bind", "a")]


async def test_a_leaving_worker_serves_until_its_heir_is_ready(kafka, client, monkeypatch):
    catch_up, may_go_on = Recovery.catch_up, asyncio.Event()

    async def slowly(self):
        await may_go_on.wait()
        await catch_up(self)

    monkeypatch.setattr(worker_module, "HAND_OVER_SECONDS", PATIENCE_SECONDS)
    async with running(kafka) as leaver, running(kafka) as heir:
        await eventually(lambda: len(leaver.terms()) == len(heir.terms()) == 1)
        pool = "default" if HOME in leaver.terms() else OTHER_POOL
        commands = client.commands(pool, from_start=True)
        monkeypatch.setattr(Recovery, "catch_up", slowly)
        leaver.end()
        await eventually(lambda: sample(heir, "partitions_assigned") == 2)
        await client.send(node(cpu=1, pool=pool), claim("a", pool=pool))
        assert brief(await take(commands, 1)) == [("bind", "a")]
        assert len(heir.terms()) == 1
        may_go_on.set()
        await eventually(lambda: not leaver.terms())
        await client.send(claim("b", pool=pool))
        assert brief(await take(commands, 1)) == [("pending", "b")]
    assert sample(heir, "doubts_total") == 0
