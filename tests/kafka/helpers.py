"""Workers inside the test's own process, which start in a fraction of a second, and raw Kafka."""

import asyncio
import json
from contextlib import asynccontextmanager
from dataclasses import replace

from aiokafka import AIOKafkaProducer

from tallyard.agents.worker import Worker, WorkerSettings
from tallyard.kafka.journal import records
from tallyard.kafka.reader import open_topic
from tallyard.kafka.topics import partition_of
from tests.support.kafka import PATIENCE_SECONDS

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
