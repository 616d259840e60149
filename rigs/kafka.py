"""A real broker, topics of one's own on it, and ways to see a worker catch up."""

import asyncio
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path

from tallyard.kafka.connection import Connection
from tallyard.kafka.local_cluster import LocalCluster
from tallyard.kafka.positions import lanes_of, read_positions, retained_by
from tallyard.kafka.reader import open_topic
from tallyard.kafka.sender import Sender
from tallyard.kafka.topics import ensure_topics, existing_topics


def new_connection(brokers, **settings):
    return Connection(brokers, f"test-{uuid.uuid4().hex[:8]}", **settings)


def flags(kafka):
    return ["--brokers", kafka.brokers, "--prefix", kafka.prefix]


@contextmanager
def scratch(brokers=None, nodes=1, settings=None):
    """Yields a directory, and Kafka's address and (unless `brokers` is given) its cluster."""
    with tempfile.TemporaryDirectory(prefix="tallyard-load-") as name:
        if brokers:
            yield Path(name), brokers, None
            return
        with LocalCluster(Path(name, "kafka"), nodes, settings=settings) as cluster:
            yield Path(name), cluster.address, cluster


async def prepared(brokers, events, partitions=1):
    """New topics that hold these events."""
    kafka = new_connection(brokers)
    await ensure_topics(kafka, partitions=partitions)
    await send_all(kafka, events)
    return kafka


async def send_all(kafka, events):
    sender = Sender(kafka)
    for start in range(0, len(events), 5000):
        await sender.send([sender.prepare(event) for event in events[start : start + 5000]])
    await sender.close()


async def is_decided(kafka):
    """Whether the journal has come to the end of each lane."""
    topics = await existing_topics(kafka, None)
    async with open_topic(kafka, "journal") as journal, open_topic(kafka, "snapshots") as snapshots:
        for home in range(journal.partitions):
            offsets = (await read_positions(journal, snapshots, home)).offsets
            retained = await retained_by(kafka, list(lanes_of(topics, home, journal.partitions)))
            if not offsets or any(offsets.get(x.name, 0) < s.stop for x, s in retained.items()):
                return False
    return True


async def until_decided(kafka, seconds=900):
    async with asyncio.timeout(seconds):
        while not await is_decided(kafka):
            await asyncio.sleep(0.25)
