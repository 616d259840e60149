"""Committed commands, with resume and de-duplication."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import aclosing, suppress
from math import inf
from typing import Self

from tallyard.kafka.commands import read_command
from tallyard.kafka.connection import Connection
from tallyard.kafka.reader import (
    Message,
    MessagesDeleted,
    Offsets,
    TopicMissing,
    TopicReader,
    open_topic,
    pool_partitions,
)
from tallyard.kafka.topics import partition_of
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.commands import AnyCommand, UnknownCommand
from tallyard.model.values import excerpt

log = logging.getLogger(__name__)

_SEARCH_WINDOW = 8192
_CHECK_SECONDS = 1.0
"""How often the topic's id is looked up."""


class CommandStream:
    """An async iterator, made by `Client.commands`. A cancelled or failed wait loses nothing."""

    def __init__(
        self,
        kafka: Connection,
        pool: str | None,
        from_start: bool,
        after: Mapping[str, int],
        idle: float | None,
        open_streams: set["CommandStream"],
    ) -> None:
        self.seen = dict(after)
        """The last `seq` handed out for each pool. Store it, and pass it as `after` to resume."""
        self._kafka, self._pool, self._from_start, self._idle = kafka, pool, from_start, idle
        self._open_streams = open_streams
        self._schemas = WriterSchemas(kafka)
        self._batches: AsyncGenerator[list[Message]] | None = None
        self._fetching: asyncio.Future[list[Message] | None] | None = None
        self._fetched: deque[Message] = deque()
        self._new_from: Offsets = {}
        """Where pools that are not in `seen` begin."""
        self._next: Offsets = {}
        self._ends: Offsets = {}
        """As they were at `open`."""
        self._resuming = set(after)
        self._topic_id, self._checked_at, self._latest_ms = "", 0.0, 0
        self._replaced_ms = inf
        """Once the topic has been replaced: no later message can have been read before."""

    async def open(self) -> Self:
        """Fixes what "now" means. Call it before sending events whose answers must be seen."""
        if self._batches is None:
            with suppress(TopicMissing):
                async with open_topic(self._kafka, "commands") as topic:
                    self._topic_id = await topic.topic_id()
                    self._next = await self._find_starts(topic)
            self._batches = self._follow()
            self._open_streams.add(self)
        return self

    async def close(self) -> None:
        self._open_streams.discard(self)
        self._fetched.clear()
        fetching, self._fetching = self._fetching, None
        if fetching is not None:
            fetching.cancel()
            await asyncio.wait([fetching])
        if self._batches is not None:
            await self._batches.aclose()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyCommand | UnknownCommand:
        while (command := self.next_fetched()) is None:
            await self.open()
            assert self._batches is not None
            fetching = self._fetching or asyncio.ensure_future(anext(self._batches, None))
            self._fetching = fetching
            await asyncio.wait([fetching])
            self._fetching = None
            if not fetching.cancelled() and fetching.exception():
                self._batches = self._follow()  # Or the next wait would look like the end.
            if fetching.cancelled() or (batch := fetching.result()) is None:
                await self.close()
                raise StopAsyncIteration
            self._fetched.extend(batch)
        return command

    def next_fetched(self) -> AnyCommand | UnknownCommand | None:
        """The next command if it has already arrived."""
        while self._fetched:
            message = self._fetched.popleft()
            command = read_command(message, self._schemas)
            if self._pool not in (None, command.pool):
                continue
            last = self.seen.get(command.pool)
            if last is None:
                if message.offset < self._new_from.get(message.partition, 0):
                    continue
            elif command.seq <= last:
                if message.timestamp > self._replaced_ms:
                    raise MessagesDeleted(
                        f"{message.topic} was replaced, and pool {excerpt(command.pool)} has "
                        f"gone back from command {last} to {command.seq}; forget the stored `seq`"
                    )
                self._warn_if_new(message, command)
                continue
            elif command.seq > last + 1:
                raise MessagesDeleted(
                    f"{message.topic} lacks commands {last + 1} to {command.seq - 1} of pool "
                    f"{excerpt(command.pool)}; if they are gone, `tallyard export` has them"
                )
            self.seen[command.pool] = command.seq
            return command
        return None

    def _warn_if_new(self, message: Message, command: AnyCommand | UnknownCommand) -> None:
        """It is no error: a `seq` from the journal may be a moment ahead of this topic."""
        pool = command.pool
        if pool in self._resuming and message.offset >= self._ends.get(message.partition, 0):
            self._resuming.remove(pool)
            log.warning(
                "pool %s has only now come to command %d, and all up to %d are skipped; "
                "if the topics were made anew, forget the stored `seq`",
                excerpt(pool),
                command.seq,
                self.seen[pool],
            )

    async def _find_starts(self, topic: TopicReader) -> Offsets:
        firsts, self._ends = await topic.starts(), await topic.ends()
        self._new_from = firsts if self._from_start else self._ends
        starts = dict(self._new_from)
        for pool, seq in self.seen.items():
            home = partition_of(pool, topic.partitions)
            if self._pool in (None, pool) and starts[home] > firsts[home]:
                found = await self._search(topic, home, pool, seq) if seq else None
                starts[home] = min(starts[home], firsts[home] if found is None else found)
        return starts

    async def _search(self, topic: TopicReader, home: int, pool: str, seq: int) -> int | None:
        """From the end, so that resuming costs what was missed and not the topic's age."""
        async with aclosing(topic.backwards(home, _SEARCH_WINDOW)) as messages:
            async for message in messages:
                await self._schemas.learn([message.value])
                command = read_command(message, self._schemas)
                if command.pool == pool and command.seq <= seq + 1:
                    return message.offset
        return None

    async def _follow(self) -> AsyncGenerator[list[Message]]:
        quiet_since, count = time.monotonic(), len(self._ends)
        while not count and not (count := await pool_partitions(self._kafka, "commands") or 0):
            if self._has_idled(quiet_since):
                return
            await asyncio.sleep(0.2)
        numbers = range(count) if self._pool is None else [partition_of(self._pool, count)]
        key = None if self._pool is None else self._pool.encode()
        async with (
            open_topic(self._kafka, "commands", follow=True, partitions=count) as topic,
            aclosing(self._read(topic, numbers)) as batches,
        ):
            async for batch in batches:
                wanted = [message for message in batch if key in (None, message.key)]
                # First, so that after a failure here the batch is fetched again.
                await self._schemas.learn(message.value for message in wanted)
                if batch:
                    self._next[batch[-1].partition] = batch[-1].offset + 1
                    self._latest_ms = max(self._latest_ms, batch[-1].timestamp)
                if wanted:
                    yield wanted
                    quiet_since = time.monotonic()
                # Silence from a broker that is slow or gone does not count as quiet.
                elif self._has_idled(quiet_since) and not batch and await topic.is_read(numbers):
                    return

    async def _read(
        self, topic: TopicReader, numbers: Sequence[int]
    ) -> AsyncGenerator[list[Message]]:
        """A topic that replaces this one is read from its start; `seq` tells if any is lost."""
        while True:
            starts = {number: self._next.get(number, 0) for number in numbers}
            try:
                async with aclosing(topic.batches(starts)) as batches:
                    async for batch in batches:
                        is_due = time.monotonic() >= self._checked_at + _CHECK_SECONDS
                        if is_due and await self._rewind_if_replaced(topic):
                            break
                        yield batch
            except MessagesDeleted:
                if not await self._rewind_if_replaced(topic):
                    raise

    async def _rewind_if_replaced(self, topic: TopicReader) -> bool:
        before, found = self._topic_id, await topic.topic_id()
        self._topic_id, self._checked_at = found or before, time.monotonic()
        if before in ("", self._topic_id):
            return False
        log.warning("%s was deleted and created again; reading the new one", topic.topic)
        self._next, self._new_from, self._replaced_ms = {}, {}, self._latest_ms
        return True

    def _has_idled(self, since: float) -> bool:
        return self._idle is not None and time.monotonic() - since >= self._idle
