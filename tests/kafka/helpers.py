"""Workers inside the test's own process, which start in a fraction of a second, and raw Kafka."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewPartitions, NewTopic

from rigs.waiting import PATIENCE_SECONDS
from tallyard.agents.worker import Worker, WorkerSettings
from tallyard.audit.topics import audit_topics
from tallyard.errors import TallyardError
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import records
from tallyard.kafka.reader import open_topic
from tallyard.kafka.topics import admin_client, existing_topics, partition_of
from tallyard.operations.checkup import check_deployment

PARTITIONS = 2
HOME = partition_of("default", PARTITIONS)
ELSEWHERE = 1 - HOME
OTHER_POOL = next(name for name in "abcdef" if partition_of(name, PARTITIONS) == ELSEWHERE)
SETTINGS = WorkerSettings("127.0.0.1", 0, PARTITIONS, None, 30_000, 10_000, False)


def node(name="n1", cpu=8, **fields):
    return {"type": "node_up", "node": name, "resources": {"cpu": cpu}, **fields}


def claim(name, cpu=1, **fields):
    return {"type": "claim", "claim": name, "resources": {"cpu": cpu}, **fields}


def release(name, **fields):
    return {"type": "release", "claim": name, **fields}


def tag(message):
    return message.__struct_config__.tag


def brief(commands):
    return [(tag(command), getattr(command, "claim", None)) for command in commands]


def never_time_out(monkeypatch):
    """So that aiokafka's own time-out cannot be what ends a wait for a silent broker."""
    settings = Connection.client_settings
    never = {"request_timeout_ms": PATIENCE_SECONDS * 10_000}
    monkeypatch.setattr(Connection, "client_settings", lambda kafka: settings(kafka) | never)


async def eventually(condition):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            value = condition()
            if value := await value if asyncio.iscoroutine(value) else value:
                return value
            await asyncio.sleep(0.02)


@asynccontextmanager
async def running(kafka, ready=True, **settings):
    worker = Worker(kafka, replace(SETTINGS, **settings))
    task = asyncio.create_task(worker.run())
    try:
        await eventually(lambda: not ready or worker.is_ready() or task.done())
        if task.done():
            task.result()
        yield worker
    finally:
        worker.end()
        await task


async def take(stream, count):
    async with asyncio.timeout(PATIENCE_SECONDS):
        return [await anext(stream) for _ in range(count)]


async def produce(kafka, kind, partition, *values, key=b"default", headers=None):
    """As any other Kafka client would. Returns the offsets."""
    values = [json.dumps(v).encode() if isinstance(v, dict) else v for v in values]
    async with AIOKafkaProducer(**kafka.client_settings(), max_request_size=4 << 20) as producer:
        topic = kafka.topic(kind)
        sent = [await producer.send(topic, v, key, partition, headers=headers) for v in values]
        return [(await receipt).offset for receipt in sent]


async def messages(kafka, kind):
    async with open_topic(kafka, kind) as topic:
        batches = topic.batches(await topic.starts(), await topic.ends())
        return [message async for batch in batches for message in batch]


async def journal(kafka, pool="default"):
    return [record async for record in records(kafka, pool)]


def sample(worker, name, **labels):
    return worker.metrics.registry.get_sample_value(f"tallyard_{name}", labels) or 0


async def assert_sound(kafka, name="inputs"):
    """Returns the check of that name."""
    verdict = await asyncio.to_thread(audit_topics, kafka)
    assert verdict.sound, verdict.fault
    return next(check for check in verdict.checks if check.name == name)


async def findings(kafka, check):
    """Those of `doctor` that are not ok, as text."""
    found = [one async for one in check_deployment(kafka, "worker") if one.check == check]
    return [f"{one.status}: {one.message}; {one.remedy}" for one in found if one.status != "ok"]


async def refusal(kafka, **settings):
    with pytest.raises(TallyardError) as refused:
        async with running(kafka, **settings):
            pass
    return str(refused.value)


async def delete_topic(kafka, kind):
    async def is_gone():
        return kind not in await existing_topics(kafka, [kind])

    async with admin_client(kafka) as admin:
        await admin.delete_topics([kafka.topic(kind)])
    await eventually(is_gone)


async def set_partitions(kafka, kind, count):
    """Creates the topic, or adds to it, as an operator would with Kafka's own tools."""

    async def is_done():
        found = await existing_topics(kafka, [kind])
        return found and len(found[kind].partitions) == count

    async with admin_client(kafka) as admin:
        if await existing_topics(kafka, [kind]):
            await admin.create_partitions({kafka.topic(kind): NewPartitions(count)})
        else:
            await admin.create_topics([NewTopic(kafka.topic(kind), count, 1)])
    await eventually(is_done)


async def replace_topic(kafka, kind, count=PARTITIONS):
    await delete_topic(kafka, kind)
    await set_partitions(kafka, kind, count)


async def stall(worker, cause):
    """Waits until the worker reports one, and gives what /ready says."""
    await eventually(lambda: any(one.cause == cause for one in worker.stalls()))
    assert sample(worker, "partitions_stalled", cause=cause) >= 1
    return "\n".join(worker.why_not_ready())
