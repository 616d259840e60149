"""The async client."""

from collections.abc import Mapping
from typing import Any, Self, cast

from tallyard.client.stream import CommandStream
from tallyard.errors import TallyardError
from tallyard.formats.events import event_from
from tallyard.kafka.connection import Connection
from tallyard.kafka.sender import Sender
from tallyard.model.events import InputEvent, Invalid

EventLike = InputEvent | Mapping[str, Any]
"""An event of `tallyard.model.events`, or its JSON form."""


class Client:
    """Connects at first use. Use it with `async with`, or call `close`."""

    def __init__(self, kafka: Connection | None = None) -> None:
        self.kafka = kafka or Connection.from_environment()
        self._sender = Sender(self.kafka)
        self._streams: set[CommandStream] = set()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def send(self, *events: EventLike) -> None:
        """Returns when the broker has the events. Each pool takes them in the order sent.

        If one is invalid, none is sent. After `KafkaUnavailable` some may have arrived:
        give them an `id`, and sending them again is safe.
        """
        messages = []
        for position, given in enumerate(events, 1):
            # A struct made in Python has skipped the checks on its fields, so it is read too.
            event = event_from(cast(Mapping[str, object], given))
            if isinstance(event, Invalid):
                raise TallyardError(f"event {position} of {len(events)}: {event.reason}")
            messages.append(self._sender.prepare(event))
        if messages:
            await self._sender.send(messages)

    def commands(
        self,
        pool: str | None = None,
        *,
        from_start: bool = False,
        after: Mapping[str, int] | None = None,
        idle: float | None = None,
    ) -> CommandStream:
        """Committed commands, each once, in each pool's order; of all pools, or of one.

        A pool in `after` resumes after that `seq`. The others begin now, or with `from_start`
        at the oldest command retained. With `idle`, the stream ends after so many quiet seconds.
        """
        return CommandStream(self.kafka, pool, from_start, after or {}, idle, self._streams)

    async def close(self) -> None:
        for stream in list(self._streams):
            await stream.close()
        await self._sender.close()
