"""Whatever a producer controls, its event counts, or is rejected and kept."""

import json
import subprocess

import pytest
from confluent_kafka import Producer

from tallyard.agents import term
from tallyard.formats.wire import encode
from tallyard.kafka.inputs import ORIGIN
from tallyard.kafka.network import record_batches
from tallyard.kafka.producers import drop_producer, start_producer
from tallyard.kafka.topics import JSON_COMMANDS
from tallyard.model.events import Claim
from tallyard.model.resources import NOTHING
from tallyard.model.values import MAX_EVENT_BYTES
from tests.kafka.helpers import (
    ELSEWHERE,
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
    running,
    sample,
    set_partitions,
    stall,
    take,
)
from tests.support.kafka import run_tallyard
from tests.support.needs import program


def kcat(kafka, kind, *arguments, text=b""):
    command = [program("kcat"), "-b", kafka.brokers, "-t", kafka.topic(kind), *arguments]
    return subprocess.run(command, input=text, check=True, capture_output=True, timeout=60).stdout


def by_librdkafka(kafka, values, settings=(), **fields):
    most = {"message.max.bytes": 64 << 20, "batch.size": 64 << 20, "linger.ms": 50}
    producer = Producer({"bootstrap.servers": kafka.brokers, **most, **dict(settings)})
    errors = []
    for value in values:
        value = json.dumps(value) if isinstance(value, dict) else value
        fields |= {"partition": HOME, "on_delivery": lambda error, _: errors.append(error)}
        producer.produce(kafka.topic("claims"), value, **fields)
    assert producer.flush(60) == 0 and errors == [None] * len(values)


async def test_odd_headers_keys_codecs_and_timestamps_count(kafka, client, commands):
    await client.send(node(cpu=100))
    line = json.dumps(claim("latin-1")).encode()
    kcat(kafka, "claims", "-P", f"-p{HOME}", "-H", b"r\xe9gion=x", text=line)
    oddities = {
        "binary key": {"key": b"\xff\x00"},
        "huge key": {"key": bytes(2 << 20)},
        "null header": {
            "headers": [("tallyard-after", None), ("tallyard-origin", None), ("", b"")]
        },
        "bad pointers": {"headers": [("tallyard-after", b"\xff:1"), ("tallyard-origin", b"x:")]},
        "many headers": {"headers": [(f"h{n}", bytes(100)) for n in range(10_000)]},
        "ancient": {"timestamp": 1},
        "future": {"timestamp": 2**62},
    }
    for name, fields in oddities.items():
        by_librdkafka(kafka, [claim(name)], **fields)
    codecs = ("gzip", "snappy", "lz4", "zstd")
    for codec in codecs:
        by_librdkafka(kafka, [claim(codec, command=["x" * 5000])], {"compression.type": codec})
    names = ["latin-1", *oddities, *codecs]
    async with running(kafka):
        assert brief(await take(commands, len(names))) == [("bind", name) for name in names]
    assert (await assert_sound(kafka)).outcome == "passed"


async def test_null_values_and_a_batch_that_expands_too_far_are_rejected_and_kept(
    kafka, client, commands
):
    by_librdkafka(kafka, [None, b""])
    bomb = bytes(record_batches.MOST_EXPANDED_BYTES + 1)
    by_librdkafka(kafka, [bomb], {"compression.type": "zstd"})
    by_librdkafka(kafka, [claim("after")])
    async with running(kafka):
        answers = await take(commands, 4)
    assert brief(answers) == [("reject", None)] * 3 + [("pending", "after")]
    assert all("value is null or empty" in answer.reason for answer in answers[:2])
    assert "expands to over 16 MiB" in answers[2].reason
    assert len(await messages(kafka, "rejected")) == 3
    await assert_sound(kafka)


@pytest.mark.parametrize("place", [HOME, ELSEWHERE])
async def test_no_header_keeps_unreadable_input_off_the_rejected_topic(
    kafka, client, commands, place
):
    await set_partitions(kafka, "from.alice", PARTITIONS)
    values = [b"junk", b"x" * (MAX_EVENT_BYTES + 1)]
    for kind in ("claims", "from.alice"):
        await produce(kafka, kind, place, *values, headers=[(ORIGIN, b"7:7")])
    async with running(kafka):
        await take(commands, 4)
    kept = [message.value for message in await messages(kafka, "rejected")]
    assert kept.count(b"junk") == 2 and sum(map(len, kept)) == 2 * sum(map(len, values))


@pytest.mark.parametrize("form", ["json", "avro"])
async def test_an_oversized_claim_that_is_passed_on_is_rejected_in_its_pool_by_name(
    kafka, client, form
):
    big = {"command": ("x" * 2 * MAX_EVENT_BYTES,), "pool": OTHER_POOL}
    value = json.dumps(big | claim("big")).encode()
    if form == "avro":
        value = encode(Claim(claim="big", resources=NOTHING, **big))
    await produce(kafka, "claims", HOME, value)
    async with running(kafka):
        [reject] = await take(client.commands(from_start=True), 1)
    assert (reject.pool, reject.claim) == (OTHER_POOL, "big") and "at most" in reject.reason
    assert b"".join(message.value for message in await messages(kafka, "rejected")) == value
    assert (await assert_sound(kafka)).outcome == "passed"


async def test_an_open_transaction_is_reported_and_an_aborted_one_never_counts(
    kafka, client, commands, monkeypatch
):
    monkeypatch.setattr(term, "STALL_SECONDS", 0.2)
    producer = await start_producer(kafka, f"{kafka.prefix}.theirs")
    async with running(kafka) as worker:
        await producer.begin_transaction()
        value = json.dumps(claim("aborted")).encode()
        await producer.send_and_wait(kafka.topic("claims"), value, partition=HOME)
        await client.send(claim("behind"))
        said = (
            f"{kafka.topic('claims')} partition {HOME}: a producer's open transaction at offset 0"
        )
        assert said in await stall(worker, "open_transaction")
        assert said in str(await findings(kafka, "progress"))
        await producer.abort_transaction()
        await drop_producer(producer)
        assert brief(await take(commands, 1)) == [("pending", "behind")]
        await eventually(worker.is_ready)
    await assert_sound(kafka)


async def test_a_key_chooses_no_pool_and_a_warning_says_so(kafka, client, commands, caplog):
    async with running(kafka) as worker:
        await client.send(node())
        values = claim("keyed"), claim("explicit", pool="default")
        await produce(kafka, "claims", HOME, *values, key=OTHER_POOL.encode())
        await produce(kafka, "claims", HOME, claim("plain"), key=None)
        assert [command.pool for command in await take(commands, 3)] == ["default"] * 3
    assert sample(worker, "keys_ignored_total") == 1
    assert f"has the key '{OTHER_POOL}' but no `pool` field" in caplog.text


async def test_commands_are_also_published_as_json(kafka, client, commands):
    async with running(kafka, json_commands=True):
        await client.send(node(), claim("b", 100))
        await take(commands, 1)
        big = Claim(claim="a", resources=NOTHING, command=("\x01" * 900_000,))  # 5 MB as JSON
        await produce(kafka, "claims", HOME, encode(big))
        await take(commands, 1)
    printed = kcat(kafka, JSON_COMMANDS, "-C", "-e", "-q").decode()
    assert printed == run_tallyard(kafka, "watch", "--json", "--from-start", "--idle=0").stdout
    assert [json.loads(line)["type"] for line in printed.splitlines()] == ["pending", "bind"]
