"""The client, for programs that are not async."""

import asyncio
import threading
from collections.abc import Coroutine, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from typing import Any, Self, TypeVar

from tallyard.client.client import Client, EventLike
from tallyard.client.stream import CommandStream
from tallyard.errors import TallyardError
from tallyard.kafka.connection import Connection
from tallyard.model.commands import AnyCommand, UnknownCommand

T = TypeVar("T")


class _Closed(TallyardError):
    def __init__(self) -> None:
        super().__init__("the client has been closed")


class BlockingClient:
    """Runs a `Client` on a thread of its own, so any thread may call it."""

    def __init__(self, kafka: Connection | None = None) -> None:
        self._client = Client(kafka)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._closed = False
        self._submitting = threading.RLock()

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
    ) -> Iterator[AnyCommand | UnknownCommand]:
        """As `Client.commands`; "now" is the moment of this call."""
        stream = self._client.commands(pool, from_start=from_start, after=after, idle=idle)
        return self._iterate(self._run(stream.open()))

    def _iterate(self, stream: CommandStream) -> Iterator[AnyCommand | UnknownCommand]:
        async def wait() -> AnyCommand | UnknownCommand | None:
            return await anext(stream, None)

        try:
            while command := stream.next_fetched() or self._run(wait()):
                yield command
        except _Closed:
            return
        finally:
            with suppress(_Closed):
                self._submit(stream.close())

    def close(self) -> None:
        with self._submitting:
            if self._closed:
                return
            finishing, self._closed = self._submit(self._finish()), True
        finishing.result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _finish(self) -> None:
        await self._client.close()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            _, late = await asyncio.wait(others, timeout=1)
            for task in late:
                task.cancel()  # Or the thread that waits for it would wait for ever.
            if late:
                await asyncio.wait(late, timeout=1)

    def _submit(self, work: Coroutine[Any, Any, T]) -> Future[T]:
        with self._submitting:
            if self._closed:
                work.close()
                raise _Closed
            return asyncio.run_coroutine_threadsafe(work, self._loop)

    def _run(self, work: Coroutine[Any, Any, T]) -> T:
        future = self._submit(work)
        try:
            return future.result()
        except CancelledError:
            raise _Closed from None
        finally:
            future.cancel()
