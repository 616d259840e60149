"""Finds the claims that someone has released, since no command tells a node of that."""

import asyncio
from collections import OrderedDict

from tallyard.client import Connection
from tallyard.kafka.inputs import read_input
from tallyard.kafka.reader import TopicReader
from tallyard.kafka.topics import partition_of
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.events import Accept, Claim, InputEvent, Invalid, Release
from tallyard.reporter.store import Position

_KEPT = 100_000
"""As many as a pool keeps of ids."""


class Releases:
    """A name can be claimed again, so it counts as released only while that is the last word."""

    def __init__(self, kafka: Connection, pool: str, position: Position) -> None:
        self._pool, self._position, self._schemas = pool, position, WriterSchemas(kafka)
        self._offset = position.value
        self._released: OrderedDict[str, None] = OrderedDict()
        self._ids: OrderedDict[str, None] = OrderedDict()
        self._reading = asyncio.Lock()

    def __contains__(self, claim: str) -> bool:
        return claim in self._released

    def forget(self, claim: str) -> None:
        """A sender's claim comes on another topic, and its release as a `revoke`."""
        self._released.pop(claim, None)

    async def catch_up(self, topic: TopicReader) -> None:
        """Reads the claims topic to its end, which is past the claim of any bind seen so far."""
        async with self._reading:
            home = partition_of(self._pool, topic.partitions)
            end = (await topic.ends())[home]
            if self._offset is None or self._offset > end:
                self._position.set(end)
            elif self._offset < end:
                start = max(self._offset, (await topic.starts())[home])
                async for batch in topic.batches({home: start}, {home: end}):
                    for message in batch:
                        self._note(read_input("claims", message.value, self._schemas))
                        self._offset = message.offset + 1
            self._offset = end

    def acted_on(self) -> None:
        if self._offset is not None and not self._reading.locked():
            self._position.set_now_and_then(self._offset)

    def _note(self, event: InputEvent | Invalid) -> None:
        if (
            event.pool != self._pool
            or event.sender
            or not isinstance(event, Release | Claim | Accept)
        ):
            return
        if isinstance(event, Release):
            # One that names an attempt is an agent's word that the run has ended already.
            if event.attempt is None and event.id not in self._ids:
                _remember(self._released, event.claim)
            if event.id is not None:
                _remember(self._ids, event.id)
        else:
            for claim in event.claims if isinstance(event, Accept) else (event,):
                self._released.pop(claim.claim, None)


def _remember(recent: OrderedDict[str, None], key: str) -> None:
    recent[key] = None
    if len(recent) > _KEPT:
        recent.popitem(last=False)
