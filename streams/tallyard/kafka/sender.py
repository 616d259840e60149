"""Produces input so that a worker takes it in the order given, across topics too."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from tallyard.formats.wire import encode
from tallyard.kafka.connection import STALL_SECONDS, Connection
from tallyard.kafka.inputs import AFTER, registry_of
from tallyard.kafka.producers import drop_producer, start_producer
from tallyard.kafka.topics import ensure_topics, partition_of
from tallyard.model.events import InputEvent, topic_of


class Outgoing(NamedTuple):
    kind: str
    pool: str
    value: bytes


class Sender:
    """Kafka orders one partition only. So where a pool's events change topic, this waits for the
    last one's offset and names it in the next one's `AFTER` header."""

    def __init__(self, kafka: Connection) -> None:
        self._kafka = kafka
        self._registry = registry_of(kafka)
        self._producer: Any = None
        self._counts: dict[str, int] = {}
        self._queueing = asyncio.Lock()
        self._last: dict[int, tuple[str, asyncio.Future[Any]]] = {}

    def prepare(self, event: InputEvent) -> Outgoing:
        kind, value = topic_of(event), encode(event)
        if self._registry:
            value = self._registry.reframe(value, self._kafka.topic(kind))
        return Outgoing(kind, event.pool, value)

    async def send(self, messages: Sequence[Outgoing]) -> None:
        """Returns when the broker has them all. After an error, any of them may have arrived."""
        producer, receipts = None, list[asyncio.Future[Any]]()
        try:
            with self._kafka.explained():
                async with self._queueing:
                    producer = await self._connect({message.kind for message in messages})
                    await self._queue(producer, messages, receipts)
                async with asyncio.timeout(STALL_SECONDS):
                    for receipt in receipts:
                        if not receipt.done():
                            await asyncio.shield(receipt)
                        receipt.result()
        except Exception:
            for receipt in receipts:
                receipt.add_done_callback(lambda done: done.cancelled() or done.exception())
            if producer is self._producer:
                await self.close()
            raise

    async def _connect(self, kinds: set[str]) -> Any:
        if not kinds <= self._counts.keys():
            self._counts = await ensure_topics(self._kafka, kinds)
        if self._producer is None:
            self._producer = await start_producer(self._kafka)
        return self._producer

    async def _queue(
        self, producer: Any, messages: Sequence[Outgoing], receipts: list[asyncio.Future[Any]]
    ) -> None:
        by_partition = defaultdict(list)
        for message in messages:
            by_partition[partition_of(message.pool, self._counts[message.kind])].append(message)
        for partition, ordered in by_partition.items():
            for kind, run in groupby(ordered, lambda message: message.kind):
                topic, headers = self._kafka.topic(kind), await self._after(partition, kind)
                for _, pool, value in run:
                    receipt = await producer.send(
                        topic, value, pool.encode(), partition, None, headers
                    )
                    receipts.append(receipt)
                    headers = []
                self._last[partition] = kind, receipt

    async def _after(self, partition: int, kind: str) -> list[tuple[str, bytes]]:
        if partition not in self._last or self._last[partition][0] == kind:
            return []
        other, receipt = self._last[partition]
        async with asyncio.timeout(STALL_SECONDS):
            stored = await asyncio.shield(receipt)
        return [(AFTER, f"{other}:{stored.offset}".encode())]

    async def close(self) -> None:
        producer, self._producer = self._producer, None
        self._last.clear()
        if producer is not None:
            await drop_producer(producer)
