"""Produces input so that a worker takes it in the order given, across topics too."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.json_form import to_json
from tallyard.formats.wire import encode, is_first_format
from tallyard.kafka.acls import own_sender
from tallyard.kafka.connection import FROM, STALL_SECONDS, Connection
from tallyard.kafka.inputs import AFTER
from tallyard.kafka.producers import drop_producer, start_producer
from tallyard.kafka.reader import pool_partitions
from tallyard.kafka.topics import (
    ALL_TOPICS,
    ensure_topics,
    existing_topics,
    least_count,
    partition_of,
    sender_of,
    shortage,
)
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.events import InputEvent, topic_of

log = logging.getLogger(__name__)


class Outgoing(NamedTuple):
    kind: str
    pool: str
    value: bytes


class Sender:
    """Kafka orders one partition only. So where a pool's events change topic, this waits for the
    last one's offset and names it in the next one's `AFTER` header."""

    def __init__(self, kafka: Connection) -> None:
        self._kafka = kafka
        self._registry = WriterSchemas(kafka).registry
        self._producer: Any = None
        self._counts: dict[str, int] = {}
        self._own_kind: str | None = None
        """Set if all goes to a sender's topic."""
        self._expected = {"claims"}
        """The kinds that a sender may send, or has been warned of."""
        self._queueing = asyncio.Lock()
        self._last: dict[int, tuple[str, asyncio.Future[Any]]] = {}

    @property
    def name(self) -> str | None:
        """The sender whose topic it writes, if any. It is known once something has been sent."""
        return sender_of(self._own_kind or "")

    def prepare(self, event: InputEvent) -> Outgoing:
        kind, value = topic_of(event), encode(event)
        if self._registry:
            value = self._registry.reframe(value, self._kafka.topic(kind))
        elif not is_first_format(event, value):
            # JSON needs no published schema, so even the oldest worker names the field it lacks.
            value = to_json(event)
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
        kafka = self._kafka
        if not self._counts and (name := kafka.sender or await own_sender(kafka)):
            self._counts = {FROM + name: await _own_partitions(kafka, name)}
            self._own_kind = FROM + name
        if not self._own_kind and not kinds <= self._counts.keys():
            self._counts = await ensure_topics(kafka, kinds)
        for kind in sorted(kinds - self._expected) if self._own_kind else ():
            self._expected.add(kind)
            text = "events of the %s topic will be rejected: this login is the sender %s"
            log.warning(text, kind, self.name)
        if self._producer is None:
            self._producer = await start_producer(self._kafka)
        return self._producer

    async def _queue(
        self, producer: Any, messages: Sequence[Outgoing], receipts: list[asyncio.Future[Any]]
    ) -> None:
        by_partition, count = defaultdict(list), least_count(self._counts)
        for message in messages:
            by_partition[partition_of(message.pool, count)].append(message)
        for partition, ordered in by_partition.items():
            for kind, run in groupby(ordered, lambda message: self._own_kind or message.kind):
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


async def _own_partitions(kafka: Connection, name: str) -> int:
    """How many to spread pools over, on a sender's topic. It refuses one that no worker reads."""
    kind = FROM + name
    topics = await existing_topics(kafka, [*ALL_TOPICS, kind])
    if kind not in topics:
        raise TallyardError(
            f"{kafka.topic(kind)} is missing, or hidden from this user; "
            f"an operator makes it with `tallyard sender add {name}`"
        )
    counts = {each: len(topic.partitions) for each, topic in topics.items()}
    if counts[kind] < (count := least_count(counts)):
        # The other topics may all have grown, and only the journal tells.
        count = await pool_partitions(kafka, kind) or count
    if counts[kind] < count:
        raise TallyardError(shortage(kafka, kind, counts[kind], count))
    return count
