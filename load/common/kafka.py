"""The standard workload through Kafka, and what a worker spends on it."""

import argparse
import asyncio
import time
from collections import defaultdict
from contextlib import aclosing
from typing import NamedTuple

from load.common.cpu import cpu_seconds
from rigs.kafka import prepared, until_decided
from rigs.worker import default_worker
from tallyard.formats.events import event_from
from tallyard.formats.journal_topic import is_checkpoint, unpack
from tallyard.formats.wire import encode
from tallyard.kafka.producers import drop_producer, start_producer
from tallyard.kafka.reader import open_topic
from tallyard.kafka.topics import partition_of
from tallyard.simulation.synthetic import Churn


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
    parser.add_argument("--broker-nodes", type=int, default=1, help="Of the Kafka that it starts.")
    return parser


async def work_off(kafka, workers, workloads, kind_of=None):
    """What it costs to decide and commit the churn. Sent in one transaction, it shows to the
    workers all at once, so that sending takes no processor from them. `kind_of` gives an event
    another topic than the claims'."""
    await until_decided(kafka)
    processes, last, lanes = [worker.process for worker in workers], {}, defaultdict(list)
    producer = await start_producer(kafka, f"{kafka.prefix}.backlog")
    async with open_topic(kafka, "journal", follow=True) as journal:
        for pool, _, churn in workloads:
            for event in churn:
                kind = kind_of(event) if kind_of else "claims"
                lanes[kind, partition_of(pool, journal.partitions)].append(event)
        await producer.begin_transaction()
        for (kind, home), events in lanes.items():
            for start in range(0, len(events), 2000):
                batch = producer.create_batch()
                for event in events[start : start + 2000]:
                    assert batch.append(
                        key=event.pool.encode(), value=encode(event), timestamp=None
                    )
                count, topic = batch.record_count(), kafka.topic(kind)
                stored = await (await producer.send_batch(batch, topic, partition=home))
                last[kind, home] = stored.offset + count - 1
        starts, cpu, began = await journal.ends(), cpu_seconds(processes), time.perf_counter()
        await producer.commit_transaction()
        await drop_producer(producer)
        async with asyncio.timeout(900), aclosing(journal.batches(starts)) as batches:
            while last:
                for message in await anext(batches):
                    offsets = unpack(message.value).offsets if is_checkpoint(message.value) else {}
                    for kind, read in offsets.items():
                        if read > last.get((kind, message.partition), read):
                            del last[kind, message.partition]
        return Cost(time.perf_counter() - began, cpu_seconds(processes) - cpu)


async def stored_bytes(kafka, kind):
    """Keys and values, without Kafka's own framing."""
    async with open_topic(kafka, kind) as topic:
        batches = topic.batches(await topic.starts(), await topic.ends())
        return sum([len(m.key or b"") + len(m.value) async for batch in batches for m in batch])


async def worker_cost(brokers, directory, load):
    """Also gives the topics' connection, and the journal's growth in bytes."""
    kafka = await prepared(brokers, load.fill)
    with default_worker(kafka, directory) as worker:
        await until_decided(kafka)
        before = await stored_bytes(kafka, "journal")
        cost = await work_off(kafka, [worker], [load])
    return cost, kafka, await stored_bytes(kafka, "journal") - before
