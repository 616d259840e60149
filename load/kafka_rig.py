"""What the runs through Kafka share: a broker, a workload, and ways to see a worker catch up."""

import argparse
import asyncio
import tempfile
import time
from contextlib import aclosing, contextmanager
from pathlib import Path
from typing import NamedTuple

import psutil

from tallyard.formats.events import event_from
from tallyard.formats.journal_topic import Checkpoint, unpack
from tallyard.formats.wire import encode
from tallyard.kafka.local_broker import LocalBroker
from tallyard.kafka.producers import drop_producer, start_producer
from tallyard.kafka.reader import open_topic, spans
from tallyard.kafka.sender import Sender
from tallyard.kafka.topics import ensure_topics, partition_of
from tallyard.model.events import INPUT_TOPICS
from tallyard.simulation.synthetic import Churn
from tests.support.kafka import Worker, new_connection


class Workload(NamedTuple):
    pool: str
    fill: list
    churn: list


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float


def workload(nodes, events, seed=0, pool="default"):
    churn = Churn(nodes, seed, pool)
    fill = [event_from(fields) for fields in churn.filling()]
    return Workload(pool, fill, [event_from(churn.next()) for _ in range(events)])


def parser_for(doc):
    parser = argparse.ArgumentParser(description=doc.splitlines()[0])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--brokers", help="Use this Kafka, and leave topics behind on it.")
    return parser


@contextmanager
def scratch(brokers=None):
    """Yields a directory, and a broker's address and (unless `brokers` is given) the broker."""
    with tempfile.TemporaryDirectory(prefix="tallyard-load-") as name:
        if brokers:
            yield Path(name), brokers, None
            return
        with LocalBroker(Path(name, "kafka")) as broker:
            yield Path(name), broker.address, broker


@contextmanager
def default_worker(kafka, directory, partitions=1):
    """With no setting changed."""
    log = directory / "workers.log"
    worker = Worker(kafka, log, "--session-timeout-ms=6000", partitions=partitions)
    try:
        yield worker
    finally:
        worker.kill()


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


def cpu_seconds(processes):
    """With their children's, since those write the snapshots."""
    return sum(sum(psutil.Process(process.pid).cpu_times()[:4]) for process in processes)


async def work_off(kafka, workers, workloads):
    """What it costs to decide and commit the churn. Sent in one transaction, it shows to the
    workers all at once, so that sending takes no processor from them."""
    await until_decided(kafka)
    processes, last = [worker.process for worker in workers], {}
    producer = await start_producer(kafka, f"{kafka.prefix}.backlog")
    async with open_topic(kafka, "journal", follow=True) as journal:
        await producer.begin_transaction()
        for pool, _, churn in workloads:
            home, topic = partition_of(pool, journal.partitions), kafka.topic("claims")
            for start in range(0, len(churn), 2000):
                batch = producer.create_batch()
                for event in churn[start : start + 2000]:
                    assert batch.append(key=pool.encode(), value=encode(event), timestamp=None)
                count = batch.record_count()
                stored = await (await producer.send_batch(batch, topic, partition=home))
                last[home] = stored.offset + count - 1
        starts, cpu, began = await journal.ends(), cpu_seconds(processes), time.perf_counter()
        await producer.commit_transaction()
        await drop_producer(producer)
        async with asyncio.timeout(900), aclosing(journal.batches(starts)) as batches:
            while last:
                for message in (await anext(batches))[-1:]:
                    found = unpack(message.value)
                    read = found.offsets.get("claims", 0) if isinstance(found, Checkpoint) else 0
                    if read > last.get(message.partition, read):
                        del last[message.partition]
        return Cost(time.perf_counter() - began, cpu_seconds(processes) - cpu)


async def is_decided(kafka):
    """Whether each partition's last checkpoint is at the end of its input."""
    async with open_topic(kafka, "journal") as journal:
        for partition in range(journal.partitions):
            async with aclosing(journal.backwards(partition)) as newest_first:
                last = await anext(newest_first, None)
            inputs = await spans(kafka, INPUT_TOPICS, partition)
            if not last or unpack(last.value).offsets != {k: s.stop for k, s in inputs.items()}:
                return False
    return True


async def until_decided(kafka, seconds=900):
    async with asyncio.timeout(seconds):
        while not await is_decided(kafka):
            await asyncio.sleep(0.25)


async def stored_bytes(kafka, kind):
    """Keys and values, without Kafka's own framing."""
    async with open_topic(kafka, kind) as topic:
        batches = topic.batches(await topic.starts(), await topic.ends())
        return sum([len(m.key or b"") + len(m.value) async for batch in batches for m in batch])
