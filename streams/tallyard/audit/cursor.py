"""Reads one partition a message at a time, in step with the journal."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator

from tallyard.kafka.reader import Message, TopicReader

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
    def __init__(self, topic: TopicReader, partition: int, start: int, end: int) -> None:
        self.messages: deque[Message] = deque()
        self._topic, self._partition = topic, partition
        self._start, self.end = start, max(start, end)
        self._stop = start
        """Where the read that is under way will end."""
        self._batches: AsyncGenerator[list[Message]] | None = None

    async def fill(self) -> bool:
        """Whether `messages` has one, up to the end that is known."""
        while not self.messages and self._start < self.end:
            if self._batches is None:
                span = {self._partition: self._start}, {self._partition: self.end}
                self._stop = self.end
                self._batches = self._topic.batches(*span)
            if batch := await anext(self._batches, None):
                self.messages.extend(batch)
            else:
                self._start, self._batches = self._stop, None
        return bool(self.messages)

    async def wait(self) -> bool:
        """The same, for a message that the journal says has been committed."""
        async for _ in patiently():
            if await self.fill():
                return True
            await self.reach_further()
            if await self.fill():
                return True
        return False

    async def reach_further(self) -> None:
        """Takes in what has been committed since the end was last looked up."""
        self.end = max(self.end, (await self._topic.ends())[self._partition])

    async def close(self) -> None:
        if self._batches is not None:
            await self._batches.aclose()


def place_of(message: Message) -> str:
    return f"{message.topic} partition {message.partition} offset {message.offset}"
