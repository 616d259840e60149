"""The client, for programs that are not async."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator, Mapping
from typing import Any, Self, TypeVar

from tallyard.client.client import Client, EventLike
from tallyard.client.stream import CommandStream
from tallyard.kafka.connection import Connection
from tallyard.model.commands import AnyCommand

T = TypeVar("T")


class BlockingClient:
    """Runs a `Client` on a thread of its own, so any thread may call it."""

    def __init__(self, kafka: Connection | None = None) -> None:
        self._client = Client(kafka)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def send(self, *events: EventLike) -> None:
        """As `Client.send`."""
        self._run(self._client.send(*events))

    def commands(
        self,
        pool: str | None = None,
        *,
        from_start: bool = False,
        after: Mapping[str, int] | None = None,
        idle: float | None = None,
    ) -> Iterator[AnyCommand]:
        """As `Client.commands`; "now" is the moment of this call."""
        stream = self._client.commands(pool, from_start=from_start, after=after, idle=idle)
        return self._iterate(self._run(stream.open()))

    def _iterate(self, stream: CommandStream) -> Iterator[AnyCommand]:
        async def wait() -> AnyCommand | None:
            return await anext(stream, None)

        try:
            while command := stream.next_fetched() or self._run(wait()):
                yield command
        finally:
            if not self._loop.is_closed():
                asyncio.run_coroutine_threadsafe(stream.close(), self._loop)

    def close(self) -> None:
        if self._loop.is_closed():
            return
        self._run(self._finish())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _finish(self) -> None:
        await self._client.close()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=1)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()
