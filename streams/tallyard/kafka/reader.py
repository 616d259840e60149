"""Reads the committed messages of one topic, with no consumer group."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import Any, Protocol, TypeVar

from aiokafka import AIOKafkaConsumer
from aiokafka.errors import OffsetOutOfRangeError
from aiokafka.structs import TopicPartition

from tallyard.errors import TallyardError
from tallyard.kafka.connection import STALL_SECONDS, Connection
from tallyard.kafka.topics import partition_counts

T = TypeVar("T")
Offsets = dict[int, int]
"""By partition."""


class Message(Protocol):
    """An aiokafka consumer record."""

    topic: str
    partition: int
    offset: int
    timestamp: int
    key: bytes | None
    value: bytes | None
    headers: Sequence[tuple[str, bytes | None]]


class TopicMissing(TallyardError):
    """No worker has run with this prefix yet, or this user may not see the topic."""


class MessagesDeleted(TallyardError):
    """Retention, or an operator, was ahead of the reader."""


class TopicReader:
    """One read at a time. Made by `open_topic`."""

    def __init__(self, consumer: Any, topic: str, partitions: int, poll_ms: int) -> None:
        self.topic = topic
        self.partitions = partitions
        self._consumer = consumer
        self._poll_ms = poll_ms
        self._places = [TopicPartition(topic, number) for number in range(partitions)]
        _assign_paused(consumer, self._places)

    async def starts(self) -> Offsets:
        return _by_partition(await self._consumer.beginning_offsets(self._places))

    async def ends(self) -> Offsets:
        """Up to the first transaction that is still open."""
        return _by_partition(await self._consumer.end_offsets(self._places))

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
            raise MessagesDeleted(
                f"{self.topic} partition {place.partition} no longer has offset {offset}; "
                "its messages were deleted before they were read"
            ) from None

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
    partitions = partitions or (await partition_counts(kafka)).get(kind)
    if partitions is None:
        raise TopicMissing(
            f"Kafka at {kafka.brokers} shows no topic {kafka.topic(kind)}; "
            "check --prefix, or start `tallyard worker`, which creates it"
        )
    poll_ms = 250 if follow else 10
    async with kafka.started(_consumer(kafka, poll_ms)) as consumer:
        yield TopicReader(consumer, kafka.topic(kind), partitions, poll_ms)


async def spans(kafka: Connection, kinds: Sequence[str], partition: int) -> dict[str, range]:
    """The committed offsets that one partition of each topic retains."""
    places = {kind: TopicPartition(kafka.topic(kind), partition) for kind in kinds}
    async with kafka.started(_consumer(kafka, 10)) as consumer:
        _assign_paused(consumer, list(places.values()))
        starts = await consumer.beginning_offsets(places.values())
        ends = await consumer.end_offsets(places.values())
    return {kind: range(starts[place], ends[place]) for kind, place in places.items()}


def _consumer(kafka: Connection, poll_ms: int) -> Any:
    return AIOKafkaConsumer(
        **kafka.client_settings(),
        isolation_level="read_committed",
        enable_auto_commit=False,
        auto_offset_reset="none",
        fetch_max_wait_ms=poll_ms,
    )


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
