"""The bridge's events, sent in order and numbered, so the journal shows how far they have come."""

import asyncio
import secrets
from collections import deque

from msgspec.structs import replace

from tallyard.client.client import Client, EventLike
from tallyard.kafka.connection import Connection
from tallyard.kubernetes.bridge.server.api import Api
from tallyard.model.event import Event
from tallyard.model.events import InputEvent

Subject = tuple[str, str]
"""A kind and a name."""

_SIGNATURE = "kubernetes/"
_BATCH = 500


def is_from_a_bridge(event: Event) -> bool:
    """A sender can give any id, but cannot leave out its name."""
    return event.sender is None and event.id is not None and event.id.startswith(_SIGNATURE)


class Outbox(Client):
    def __init__(self, kafka: Connection, api: Api) -> None:
        super().__init__(kafka)
        self._api = api
        self._prefix = f"{_SIGNATURE}{secrets.token_hex(4)}/"
        self._queue: deque[EventLike] = deque()
        self._filled, self._progressed = asyncio.Event(), asyncio.Event()
        self._count = self._decided = 0
        self._undecided: deque[tuple[int, Subject]] = deque()
        self._latest: dict[Subject, int] = {}

    def put(self, event: InputEvent, *subjects: Subject, mark: str = "") -> None:
        """`mark` ends the event's id, which the ledger keeps with a claim."""
        self._count += 1
        for subject in subjects:
            self._latest[subject] = self._count
            self._undecided.append((self._count, subject))
        self._queue.append(replace(event, id=f"{self._prefix}{self._count}/{mark}"))
        self._filled.set()

    async def send(self, *events: EventLike) -> None:
        """The life cycle's acks join the queue, and so cannot overtake a release."""
        self._queue.extend(events)
        self._filled.set()

    async def run(self) -> None:
        """Raises KafkaUnavailable."""
        while await self._filled.wait():
            await self._api.until_writable()
            batch = [self._queue.popleft() for _ in range(min(len(self._queue), _BATCH))]
            if not self._queue:
                self._filled.clear()
            await super().send(*batch)

    def is_own(self, event: Event) -> bool:
        return is_from_a_bridge(event) and str(event.id).startswith(self._prefix)

    def is_undecided(self, subject: Subject) -> bool:
        return subject in self._latest

    async def until_decided(self, subject: Subject) -> None:
        """Waits for the events about it so far."""
        number = self._latest.get(subject, 0)
        while self._decided < number:
            await self._progressed.wait()

    def decided(self, event: Event) -> list[Subject]:
        """Notes that one of our events is in the journal. Returns who has no more under way."""
        self._decided = int(str(event.id).split("/")[2])
        done = []
        while self._undecided and self._undecided[0][0] <= self._decided:
            number, subject = self._undecided.popleft()
            if self._latest[subject] == number:
                del self._latest[subject]
                done.append(subject)
        self._progressed.set()
        self._progressed.clear()
        return done
