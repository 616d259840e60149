"""Reads one partition a message at a time, in step with the journal."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator

from tallyard.kafka.network.fetch_request import Place
from tallyard.kafka.network.partition_reader import PartitionReader
from tallyard.kafka.reader import Message, deleted_unread

_FETCH_BYTES = 256 << 10
PATIENCE_SECONDS = 10.0
"""A transaction becomes visible on its partitions one by one; the slowest may lag so long."""


async def patiently() -> AsyncIterator[None]:
    """Yields at once, then again and again until patience runs out."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    yield
    while time.monotonic() < deadline:
        await asyncio.sleep(0.2)
        yield


class Cursor:
    def __init__(self, reader: PartitionReader, place: Place, start: int, end: int) -> None:
        self.messages: deque[Message] = deque()
        self.end = max(start, end)
        self._reader, self._place, self._at = reader, place, start
        self._stable = end

    async def fill(self) -> bool:
        """Whether `messages` has one before `end`."""
        while not self.messages and self._at < self.end and await self._read():
            pass
        return bool(self.messages) and self.messages[0].offset < self.end

    async def _read(self) -> bool:
        found = await self._reader.read(self._place, self._at, _FETCH_BYTES)
        if found is None and self._at <= self._stable:
            raise deleted_unread(*self._place, self._at)
        if found is None or found.stop == self._at:
            return False
        self.messages.extend(found.messages)
        self._at, self._stable = found.stop, found.stable
        return True

    async def wait(self) -> bool:
        """The same, for a message that the journal says has been committed."""
        async for _ in patiently():
            await self.reach_further()
            if await self.fill():
                return True
        return False

    async def reach_further(self) -> None:
        """Takes in what has been committed since the end was last looked up."""
        await self._read()
        self.end = max(self.end, self._stable)


def place_of(message: Message) -> str:
    return f"{message.topic} partition {message.partition} offset {message.offset}"
