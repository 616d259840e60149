"""Reads the committed messages of one topic, with no consumer group."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer
from aiokafka.client import ConnectionGroup
from aiokafka.errors import KafkaError, OffsetOutOfRangeError
from aiokafka.structs import TopicPartition

from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Checkpoint, Damaged, unpack
from tallyard.kafka.connection import STALL_SECONDS, AccessDenied, Connection
from tallyard.kafka.network import record_batches
from tallyard.kafka.network.fetch_request import Place
from tallyard.kafka.network.metadata import MetadataRequest, Topic
from tallyard.kafka.network.record_batches import Message as Message
from tallyard.kafka.network.transport import network_of, with_failover
from tallyard.kafka.topics import ALL_TOPICS, existing_topics, least_count

T = TypeVar("T")
Offsets = dict[int, int]
"""By partition."""


class TopicMissing(TallyardError):
    """No worker has run with this prefix yet, or this user may not see the topic."""


class MessagesDeleted(TallyardError):
    """Retention, or an operator, was ahead of the reader."""


def deleted_unread(topic: str, partition: int, offset: int) -> MessagesDeleted:
    return MessagesDeleted(
        f"{topic} partition {partition} no longer has offset {offset}; "
        "its messages were deleted before they were read"
    )


class TopicReader:
    """One read at a time. Made by `open_topic`."""

    def __init__(self, consumer: Any, topic: str, partitions: int, poll_ms: int) -> None:
        self.topic = topic
        self.partitions = partitions
        """Those that pools live on. Any that were added later are left out."""
        self._consumer = consumer
        self._poll_ms = poll_ms
        self._places = [TopicPartition(topic, number) for number in range(partitions)]
        _assign_paused(consumer, self._places)

    async def starts(self) -> Offsets:
        return _by_partition(await self._consumer.beginning_offsets(self._places))

    async def ends(self) -> Offsets:
        """Up to the first transaction that is still open."""
        return _by_partition(await self._consumer.end_offsets(self._places))

    async def topic_id(self) -> str:
        """New each time that the topic is created. Empty if Kafka does not say."""
        request, network = MetadataRequest([self.topic]), network_of(self._consumer)
        with suppress(KafkaError):
            # On another connection, or it would wait behind a fetch.
            found = await network.ask_metadata(request, ConnectionGroup.COORDINATION)
            return str(found.topics[self.topic].id)
        return ""

    async def is_read(self, partitions: Iterable[int]) -> bool:
        """Whether `batches` has fetched all that is committed there."""
        ends = await self.ends()
        return all([await self._consumer.position(self._places[n]) >= ends[n] for n in partitions])

    async def batches(
        self, starts: Mapping[int, int], ends: Mapping[int, int] | None = None
    ) -> AsyncGenerator[list[Message]]:
        """The partitions in `starts`, each in order. With no `ends` it goes on for ever, and
        yields an empty list whenever nothing has come for a moment."""
        unread = {n: at for n, at in starts.items() if ends is None or at < ends[n]}
        self._consumer.pause(*self._places)
        for number, offset in unread.items():
            self._consumer.seek(self._places[number], offset)
            self._consumer.resume(self._places[number])
        stalls_at = time.monotonic() + STALL_SECONDS
        while unread:
            fetched = await self._fetch()
            if ends is None:
                for messages in fetched.values() or [[]]:
                    yield messages
                continue
            before = dict(unread)
            for number in before:
                # Markers and aborted messages use offsets, so only the position tells the end.
                unread[number] = await self._consumer.position(self._places[number])
                if messages := [m for m in fetched.get(number, ()) if m.offset < ends[number]]:
                    yield messages
                if unread[number] >= ends[number]:
                    self._consumer.pause(self._places[number])
                    del unread[number]
            if unread != before:
                stalls_at = time.monotonic() + STALL_SECONDS
            elif time.monotonic() > stalls_at:
                raise TimeoutError

    async def _fetch(self) -> dict[int, list[Message]]:
        try:
            return _by_partition(await self._consumer.getmany(timeout_ms=self._poll_ms))
        except OffsetOutOfRangeError as error:
            place, offset = next(iter(error.args[0].items()))
            raise deleted_unread(self.topic, place.partition, offset) from None

    async def backwards(self, partition: int, most: int = 32) -> AsyncGenerator[Message]:
        """Newest first, with at most `most` messages in memory."""
        first, end = (await self.starts())[partition], (await self.ends())[partition]
        step = 8
        while end > first:
            start = max(first, end - step)
            window = self.batches({partition: start}, {partition: end})
            try:
                messages = [message async for batch in window for message in batch]
            except MessagesDeleted:
                if first == (first := (await self.starts())[partition]):
                    raise
                continue
            for message in reversed(messages):
                yield message
            end, step = start, min(step * 2, most)


def _by_partition(by_place: Mapping[Any, T]) -> dict[int, T]:
    return {place.partition: value for place, value in by_place.items()}


@asynccontextmanager
async def open_topic(
    kafka: Connection, kind: str, *, follow: bool = False, partitions: int | None = None
) -> AsyncIterator[TopicReader]:
    """`follow` makes waiting cheap and finishing slow. `partitions` saves a look-up."""
    partitions = partitions or await pool_partitions(kafka, kind)
    if partitions is None:
        raise TopicMissing(
            f"Kafka at {kafka.brokers} shows no topic {kafka.topic(kind)}; "
            "check --prefix, or start `tallyard worker`, which creates it"
        )
    poll_ms = 250 if follow else 10
    async with kafka.started(new_consumer(kafka, poll_ms)) as consumer:
        yield TopicReader(consumer, kafka.topic(kind), partitions, poll_ms)


async def pool_partitions(kafka: Connection, kind: str = "journal") -> int | None:
    """How many partitions pools live on; None if the topic of this kind is missing."""
    topics = await existing_topics(kafka, {*ALL_TOPICS, kind})
    if kind not in topics:
        return None
    counts = {name: len(topic.partitions) for name, topic in topics.items()}
    if kind == "schemas" or counts.keys().isdisjoint(ALL_TOPICS):
        return counts[kind]
    if "journal" in topics:
        with suppress(AccessDenied):
            return await _recorded_count(kafka, topics["journal"]) or least_count(counts)
    return least_count(counts)


_recorded: dict[str, int] = {}
"""By the journal's topic id."""


async def _recorded_count(kafka: Connection, topic: Topic) -> int | None:
    if topic.id and topic.id in _recorded:
        return _recorded[topic.id]
    async with open_topic(kafka, "journal", partitions=len(topic.partitions)) as journal:
        for partition in [number for number, end in (await journal.ends()).items() if end]:
            async with aclosing(journal.backwards(partition)) as newest_first:
                last = await anext(newest_first, None)
            with suppress(Damaged):  # Recovery names it, with its place.
                if last and isinstance(found := unpack(last.value), Checkpoint):
                    _recorded[topic.id] = found.partitions
                    return found.partitions
    return None


async def spans(kafka: Connection, kinds: Sequence[str], partition: int) -> dict[str, range]:
    """The committed offsets that one partition of each topic retains."""
    found = await spans_of(kafka, [(kafka.topic(kind), partition) for kind in kinds])
    return dict(zip(kinds, found, strict=True))


async def spans_of(kafka: Connection, places: Iterable[Place]) -> list[range]:
    if not (listed := [TopicPartition(*place) for place in places]):
        return []
    async with kafka.started(new_consumer(kafka, 10)) as consumer:
        _assign_paused(consumer, listed)
        starts, ends = await consumer.beginning_offsets(listed), await consumer.end_offsets(listed)
    return [range(starts[place], ends[place]) for place in listed]


def new_consumer(kafka: Connection, poll_ms: int, **settings: Any) -> Any:
    """It reads only what is committed, and only from where it is told to."""
    record_batches.install()
    consumer = AIOKafkaConsumer(
        **kafka.client_settings(),
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="none",
        fetch_max_wait_ms=poll_ms,
        **settings,
    )
    return with_failover(consumer)


def _assign_paused(consumer: Any, places: list[Any]) -> None:
    consumer.assign(places)
    consumer.pause(*places)
    for place in places:
        consumer.seek(place, 0)  # aiokafka raises for a partition with no position, paused or not.


def blocking(items: AsyncGenerator[T], ahead: int = 1) -> Iterator[T]:
    """For code that is not async. Reading `ahead` (say 500) is faster, but do not when following:
    it waits for so many."""

    async def take(taken: list[T]) -> None:
        async for item in items:
            taken.append(item)
            if len(taken) >= ahead:
                return

    async def close() -> None:
        await items.aclose()

    with asyncio.Runner() as runner:
        try:
            while True:
                taken: list[T] = []
                try:
                    runner.run(take(taken))
                except TallyardError:
                    yield from taken
                    raise
                if not taken:
                    return
                yield from taken
        finally:
            runner.run(close())
