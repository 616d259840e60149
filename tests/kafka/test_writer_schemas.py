"""Schemas that are published by fingerprint, or registered, on a real broker."""

import asyncio
import json
from dataclasses import replace

import pytest

from tallyard.audit.topics import audit_topics
from tallyard.client import Client, TallyardError
from tallyard.formats import schemas, wire
from tallyard.formats.confluent import Registry
from tallyard.kafka.topics import ensure_optional_topics
from tallyard.model.commands import Pending, UnknownCommand
from tests.kafka.helpers import (
    ELSEWHERE,
    HOME,
    OTHER_POOL,
    brief,
    claim,
    messages,
    produce,
    running,
    take,
)
from tests.support.avro import by_fastavro, extended, record
from tests.support.kafka import run_tallyard
from tests.support.registry import SmallRegistry

COLOUR = {"name": "colour", "type": ["null", "string"], "default": None}
PAUSE = record("Pause", type="string", pool="string", time="long", seq="long", claim="string")


def pending(seq):
    return {"pool": "default", "time": 1, "seq": seq, "claim": "a", "reason": "gang", "detail": ""}


async def publish(kafka, *found):
    await ensure_optional_topics(kafka, ["schemas"], 1)
    await produce(kafka, "schemas", 0, b"no schema", *found)


async def test_workers_publish_every_schema_once_under_its_fingerprint(kafka):
    for _ in range(2):
        async with running(kafka):
            pass
    found = [(m.key.decode(), json.loads(m.value)) for m in await messages(kafka, "schemas")]
    assert all(key == schemas.fingerprint(schema).hex() for key, schema in found)
    assert len(found) == len(dict(found))
    for stem in schemas.messages():
        for schema in (schemas.standalone(stem), *schemas.released_versions(stem)):
            assert schemas.fingerprint(schema).hex() in dict(found)


async def test_a_producers_newer_schema_counts_once_it_is_published(kafka, client, commands):
    newer = extended("claim", "Claim", COLOUR)

    async def send(name, **fields):
        value = by_fastavro(newer, pool=OTHER_POOL, claim=name, resources={"cpu": 1}, **fields)
        await produce(kafka, "claims", ELSEWHERE, value)

    async with running(kafka):
        await send("early")
        [refusal] = await take(commands, 1)
        assert f"publish it on {kafka.prefix}.schemas" in refusal.reason
        await publish(kafka, newer)
        await send("plain")
        await send("red", colour="red")
        answers = await take(client.commands(OTHER_POOL, from_start=True), 2)
    assert sorted(brief(answers)) == [("pending", "plain"), ("reject", "red")]
    assert any("unknown field 'colour'" in answer.reason for answer in answers)
    verdict = await asyncio.to_thread(audit_topics, kafka)
    assert verdict.sound, verdict.fault


async def test_a_later_workers_commands_are_all_passed_on(kafka, client, commands):
    newer = extended("pending", "Pending", COLOUR)
    pause = {"type": "pause", "pool": "default", "time": 1, "seq": 2, "claim": "a"}
    await publish(kafka, newer, PAUSE)
    values = by_fastavro(newer, **pending(1), colour="red"), by_fastavro(PAUSE, **pause)
    await produce(kafka, "commands", HOME, *values, wire.encode(Pending(**pending(3))))
    first, unknown, last = await take(commands, 3)
    assert (first, last) == (Pending(**pending(1)), Pending(**pending(3)))
    assert (type(unknown), unknown.fields) == (UnknownCommand, pause)
    assert await take(client.commands(after={"default": 1}), 2) == [unknown, last]
    watch = ("watch", "--from-start", "--idle=0")
    assert json.loads(run_tallyard(kafka, *watch, "--json").stdout.splitlines()[1]) == pause
    assert "#2 pause" in run_tallyard(kafka, *watch).stdout


async def test_a_failing_registry_loses_no_command(kafka, client):
    with SmallRegistry() as server:
        values = [
            Registry(server.url).reframe(wire.encode(Pending(**pending(seq))), "commands")
            for seq in (1, 2)
        ]
        await produce(kafka, "commands", HOME, *values)
        async with Client(replace(kafka, schema_registry=server.url)) as reader:
            server.failures = 1
            assert [c.seq for c in await take(reader.commands(from_start=True), 2)] == [1, 2]
            stream, server.failures = reader.commands(from_start=True), 1000
            with pytest.raises(TallyardError, match="500"):
                await take(stream, 1)
            server.failures = 0
            assert [command.seq for command in await take(stream, 2)] == [1, 2]


async def test_a_schema_id_that_cannot_exist_is_rejected_and_blocks_nothing(kafka, client):
    with SmallRegistry() as server:
        framed = replace(kafka, schema_registry=server.url)
        ids = (0, 2**31, 2**32 - 1, 77)
        values = [b"\0" + number.to_bytes(4) + b"body" for number in ids]
        await produce(kafka, "claims", HOME, *values, claim("a"))
        async with running(framed), Client(framed) as reader:
            answers = await take(reader.commands(from_start=True), 5)
    assert brief(answers) == [("reject", None)] * 4 + [("pending", "a")]
