"""Senders' topics on a real broker. tests/kafka/test_security.py has them with ACLs."""

import asyncio
import json
from dataclasses import replace

import pytest

from rigs.kafka import until_decided
from rigs.waiting import PATIENCE_SECONDS
from tallyard.agents import pools
from tallyard.client import Client, Framework, TallyardError
from tallyard.formats.events import event_from
from tallyard.formats.wire import encode
from tallyard.kafka.inputs import AFTER, ORIGIN
from tallyard.kafka.journal import current_ledgers
from tallyard.kafka.network import fetcher
from tallyard.kafka.producers import drop_producer, start_producer
from tallyard.kafka.reader import spans
from tallyard.kafka.topics import ALL_TOPICS, delete_before, ensure_optional_topics, partition_of
from tallyard.operations import progress
from tests.kafka.helpers import (
    ELSEWHERE,
    HOME,
    OTHER_POOL,
    assert_sound,
    brief,
    claim,
    delete_topic,
    eventually,
    findings,
    journal,
    messages,
    node,
    produce,
    release,
    replace_topic,
    running,
    sample,
    set_partitions,
    take,
)
from tests.support.kafka import run_tallyard


@pytest.fixture(autouse=True)
def quick_discovery(monkeypatch):
    monkeypatch.setattr(fetcher, "CHECK_SECONDS", 0.2)


async def declare(kafka, client, *names):
    for name in names:
        await ensure_optional_topics(kafka, [f"from.{name}"])
        await client.send({"type": "sender", "name": name, "roles": ["*"]})


async def test_a_new_topic_is_picked_up_and_nothing_on_it_passes_for_anothers(
    kafka, client, commands, caplog
):
    async with running(kafka, snapshot_every=1):
        await client.send(node(cpu=100), claim("trusted"))
        await take(commands, 1)
        await declare(kafka, client, "alice", "bob")
        await until_decided(kafka)
        posing = claim("a", sender="bob", user="bob")
        await produce(
            kafka, "from.alice", HOME, posing, encode(event_from(posing | {"claim": "b"}))
        )
        await produce(kafka, "from.alice", ELSEWHERE, posing | {"claim": "c"})
        assert [(bind.claim, bind.sender) for bind in await take(commands, 3)] == [
            (name, "alice") for name in "abc"
        ]
        for place in (HOME, ELSEWHERE):
            for origin in (f"{HOME}:0", f"{ELSEWHERE}:0", "7:7"):
                headers = [(ORIGIN, origin.encode()), (AFTER, b"claims:99")]
                await produce(kafka, "from.alice", place, release("trusted"), headers=headers)
        assert brief(await take(commands, 6)) == [("reject", "trusted")] * 6
    async with running(kafka), Client(replace(kafka, sender="bob")) as bob:
        await bob.send(release("a"), node("mine"), claim("d"))
        assert brief(await take(commands, 3)) == [("reject", "a"), ("reject", None), ("bind", "d")]
    assert "nodes topic will be rejected: this login is the sender bob" in caplog.text
    claims = (await current_ledgers(kafka))["default"].claims
    assert {name: (one.spec.sender, one.spec.user) for name, one in claims.items()} == {
        "trusted": (None, None),
        **dict.fromkeys("abc", ("alice", "alice")),
        "d": ("bob", "bob"),
    }
    check = await assert_sound(kafka)
    assert (check.outcome, check.detail) == ("passed", "16 inputs journalled once each, unchanged")


async def test_a_flood_of_any_kind_holds_up_no_other_sender(kafka, client, commands):
    await client.send(node())
    await declare(kafka, client, "flood", "calm")
    flood = [b"junk", b"\xc3\x01unknown!", release("x")] * 2000
    for place in (HOME, ELSEWHERE):
        await produce(kafka, "from.flood", place, *flood)
    await produce(kafka, "from.calm", HOME, claim("a"))
    async with running(kafka) as worker:
        await take((one async for one in commands if one.claim == "a"), 1)
        assert worker.is_ready()
        await until_decided(kafka)
    senders = [event.sender for record in await journal(kafka) for event in record.events]
    assert senders.count("flood") == 2 * len(flood) and senders.index("calm") < len(flood) / 4
    await assert_sound(kafka)


async def test_what_a_sender_loses_stops_nobody_and_is_on_record(kafka, client, commands):
    await client.send(node())
    await declare(kafka, client, "alice")
    await produce(kafka, "from.alice", HOME, claim("lost"), claim("a"))
    await delete_before(kafka, "from.alice", HOME, 1)
    async with running(kafka) as worker:
        assert brief(await take(commands, 1)) == [("bind", "a")]
        await delete_topic(kafka, "from.alice")
        await client.send(claim("trusted"))
        assert brief(await take(commands, 1)) == [("bind", "trusted")]
        await ensure_optional_topics(kafka, ["from.alice"])
        await produce(kafka, "from.alice", HOME, *map(claim, "bcd"))
        assert brief(await take(commands, 3)) == [("bind", name) for name in "bcd"]
    assert sample(worker, "doubts_total") == 0
    deleted, replaced = (await assert_sound(kafka)).gaps
    assert "offsets 0 to 0 were deleted" in deleted and f"partition {HOME} was replaced" in replaced


async def test_a_topic_that_is_too_small_is_named_by_all_and_read_once_it_has_grown(
    kafka, client, commands, caplog
):
    said = f"{kafka.topic('from.alice')} has 1, so no worker reads it; run `kafka-topics.sh"
    await client.send(node())
    await declare(kafka, client, "alice")
    async with running(kafka) as worker:
        for place in (HOME, ELSEWHERE):
            await produce(kafka, "from.alice", place, claim(f"old{place}"))
        await take(commands, 2)
        await replace_topic(kafka, "from.alice", 1)
        await produce(kafka, "from.alice", 0, claim("early"))
        add = "sender", "add", "alice", "--role=*"
        refused = await asyncio.to_thread(run_tallyard, kafka, *add, check=False)
        assert refused.returncode == 1 and said in refused.stderr
        with pytest.raises(TallyardError, match=said):
            await Client(replace(kafka, sender="alice")).send(claim("never"))
        assert said in str(await findings(kafka, "senders"))
        await eventually(lambda: said in caplog.text and caplog.text.count("was replaced") == 2)
        await client.send(claim("trusted"), claim("trusted", pool=OTHER_POOL))
        assert brief(await take(commands, 1)) == [("bind", "trusted")]
        await until_decided(kafka)
        assert [gap[:9] for gap in (await assert_sound(kafka)).gaps] == ["accepted:"] * 2
        await set_partitions(kafka, "from.alice", 2)
        await produce(kafka, "from.alice", 1, claim("late"))
        assert sorted(brief(await take(commands, 2))) == [("bind", "early"), ("bind", "late")]
    assert sample(worker, "doubts_total") == 0
    assert len((await assert_sound(kafka)).gaps) == 2


async def test_a_topic_is_large_enough_though_all_the_others_have_grown(kafka, client):
    pool = next(name for name in "abcdefgh" if partition_of(name, 5) > 1)
    async with running(kafka):
        await declare(kafka, client, "alice")
        await until_decided(kafka)
        for kind in ALL_TOPICS:
            await set_partitions(kafka, kind, 5)
        async with Client(replace(kafka, sender="alice")) as alice:
            await alice.send(claim("a", pool=pool))
        assert brief(await take(client.commands(pool, from_start=True), 1)) == [("reject", "a")]
    assert "failed" not in str(await findings(kafka, "senders"))


async def test_a_lane_with_only_an_aborted_transaction_is_recorded_and_does_not_stick(
    kafka, client, commands
):
    await client.send(node())
    await declare(kafka, client, "alice")
    async with running(kafka):
        await until_decided(kafka)
        producer = await start_producer(kafka, f"{kafka.prefix}.hers")
        await producer.begin_transaction()
        await producer.send_and_wait(kafka.topic("from.alice"), b"{}", partition=HOME)
        await producer.abort_transaction()
        await drop_producer(producer)

        async def has_ended():
            return (await spans(kafka, ["from.alice"], HOME))["from.alice"].stop == 2

        await eventually(has_ended)
        await until_decided(kafka, PATIENCE_SECONDS)
        await replace_topic(kafka, "from.alice")
        await produce(kafka, "from.alice", HOME, claim("a"))
        assert brief(await take(commands, 1)) == [("bind", "a")]


@pytest.mark.parametrize("owner", ["alice", None])
async def test_a_framework_heeds_no_answer_to_another_sender(kafka, client, commands, owner):
    await client.send(node(cpu=2))
    await declare(kafka, client, "alice", "bob")
    async with (
        Client(replace(kafka, sender=owner)) as hers,
        Client(replace(kafka, sender="bob")) as bob,
        running(kafka),
        Framework(hers, "f", ["*"]) as framework,
    ):
        [offer] = await take(framework, 1)
        framework.claims.add("a")
        posing = {"type": "accept", "framework": "f", "offers": [offer.offer], "claims": []}
        await bob.send(posing, claim("a", 0))
        assert brief(await take(commands, 3))[1:] == [("reject", None), ("bind", "a")]
        await framework.accept([offer], [{"claim": "b", "resources": {"cpu": 3}}])
        [reject] = await take(framework, 1)
    assert reject.topic == kafka.topic("from.alice" if owner else "claims")
    assert framework.claims == {"a"}


async def test_doctor_names_a_sender_whose_input_waits(kafka, client, monkeypatch):
    monkeypatch.setattr(progress, "STALLED_SECONDS", -1)
    await ensure_optional_topics(kafka, ["from.alice", "from.idle"])
    await produce(kafka, "from.alice", HOME, claim("a"))
    [said] = await findings(kafka, "progress")
    assert said.startswith(f"warning: {kafka.topic('from.alice')} partition {HOME} has input")


async def test_a_sender_cannot_make_pools_at_will(kafka, client, monkeypatch):
    monkeypatch.setattr(pools, "MOST_EMPTY_POOLS", 2)
    await ensure_optional_topics(kafka, ["from.alice"])
    async with running(kafka), Client(replace(kafka, sender="alice")) as alice:
        await alice.send(*(claim("a", pool=f"made-up-{n}") for n in range(30)))
        await until_decided(kafka)
    assert len(await current_ledgers(kafka)) == 4
    assert len(await messages(kafka, "rejected")) == 26
    assert "26 of senders were past a limit" in (await assert_sound(kafka)).detail


async def test_add_list_apply_and_remove(kafka, client, tmp_path):
    async def tallyard(*arguments, **options):
        done = await asyncio.to_thread(run_tallyard, kafka, *arguments, **options)
        return done.stdout + done.stderr

    async def listed():
        return [*map(json.loads, (await tallyard("sender", "list", "--json")).splitlines())]

    with pytest.raises(TallyardError, match="tallyard sender add alice"):
        await Client(replace(kafka, sender="alice")).send(claim("a"))
    async with running(kafka):
        printed = await tallyard("sender", "add", "alice", "--role=eng", "--principal=User:CN=A B")
        assert "Kafka has no authorizer" in printed
        assert f"'User:CN=A B' --operation Write --topic {kafka.prefix}.from.alice" in printed
        assert "cannot name a topic" in await tallyard(
            "sender", "add", "a/b", "--role=x", check=False
        )
        (policy := tmp_path / "p.yaml").write_text("senders: {bob: {roles: [no, 007], admin: yes}}")
        assert "sender bob: added" in await tallyard("apply", policy)
        assert [(one["name"], one["roles"], one["admin"]) for one in await listed()] == [
            ("alice", ["eng"], False),
            ("bob", ["no", "007"], True),
        ]
        assert "sender alice: removed" in await tallyard("apply", policy, "--prune")
        assert "--remove --allow-principal User:bob" in await tallyard("sender", "remove", "bob")
        assert await listed() == []
        assert "--remove --allow-principal User:alice" in await tallyard(
            "sender", "remove", "alice"
        )
        assert "there is no sender" in await tallyard("sender", "remove", "eve", check=False)
    assert "no authorizer" in str(await findings(kafka, "senders"))
