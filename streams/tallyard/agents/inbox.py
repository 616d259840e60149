"""A partition's input that has been fetched and not yet decided, and the order to take it in.

Kafka orders each topic, but not one against another. Messages are taken by their timestamps,
which the broker gives; an `AFTER` header overrules them.
"""

from collections import deque
from collections.abc import Mapping
from time import monotonic
from typing import NamedTuple

from tallyard.kafka.inputs import AFTER, pointer
from tallyard.kafka.reader import Message
from tallyard.model.events import INPUT_TOPICS

MOST_MESSAGES = 20_000
MOST_BYTES = 16 << 20
"""A topic that holds more than either is not fetched, so memory stays bounded."""
PATIENCE_SECONDS = 2.0
"""How long a message waits for one that its `AFTER` names and that the broker does not show."""
USAGE_REST_SECONDS = 0.5
"""Once the usage topic has been read to its end, it rests so long. A steady trickle of reports
would otherwise cost a fetch and a transaction for every few."""


class Fetched(NamedTuple):
    """All the committed messages of one topic's partition, from `start` to before `stop`."""

    kind: str
    partition: int
    start: int
    stop: int
    end: int
    """How far the partition reached at that moment; -1 if it no longer has `start`."""
    messages: list[Message]


class _Queue:
    def __init__(self, kind: str, offset: int, end: int) -> None:
        self.kind, self.fetched, self.end = kind, offset, end
        self.messages: deque[Message] = deque()
        self.size = 0
        self.heeds_from = 0
        """Before this offset, `AFTER` headers have used up their patience."""
        self.rests_until = 0.0

    @property
    def next_offset(self) -> int:
        return self.messages[0].offset if self.messages else self.fetched


class Inbox:
    def __init__(self, offsets: Mapping[str, int], ends: Mapping[str, int]) -> None:
        self._queues = {kind: _Queue(kind, offsets[kind], ends[kind]) for kind in INPUT_TOPICS}
        self.held_until: float | None = None
        """When to call `take` again, even if nothing is fetched before."""

    def wanted(self) -> dict[str, int]:
        """Where to fetch from next, for the topics that have room."""
        now = monotonic()
        return {
            kind: queue.fetched
            for kind, queue in self._queues.items()
            if len(queue.messages) < MOST_MESSAGES and queue.size < MOST_BYTES
            if queue.rests_until <= now
        }

    def add(self, fetched: Fetched) -> None:
        """Takes only what joins on exactly, so a repeat or a gap in delivery does no harm."""
        queue = self._queues[fetched.kind]
        if fetched.start == queue.fetched:
            queue.messages.extend(fetched.messages)
            queue.size += sum([len(message.value or b"") for message in fetched.messages])
            queue.fetched, queue.end = fetched.stop, fetched.end
            if queue.kind == "usage" and fetched.messages and fetched.stop >= fetched.end:
                queue.rests_until = monotonic() + USAGE_REST_SECONDS

    def offsets(self) -> dict[str, int]:
        """The first input that has not been taken."""
        return {kind: queue.next_offset for kind, queue in self._queues.items()}

    def backlog(self) -> int:
        return sum(max(0, queue.end - queue.next_offset) for queue in self._queues.values())

    def oldest_ms(self) -> int | None:
        heads = [queue.messages[0] for queue in self._queues.values() if queue.messages]
        return min([message.timestamp for message in heads], default=None)

    def take(self, most: int, now: float) -> list[tuple[str, Message]]:
        """Up to `most` messages or about a megabyte, each with its kind of topic."""
        taken: list[tuple[str, Message]] = []
        room = 1 << 20
        while len(taken) < most and room > 0 and (queue := self._earliest(now)):
            others = [q.messages[0] for q in self._queues.values() if q.messages and q is not queue]
            until = min([message.timestamp for message in others], default=1 << 63)
            kind, messages, room_before = queue.kind, queue.messages, room
            while True:
                message = messages.popleft()
                taken.append((kind, message))
                room -= len(message.value or b"")
                if not messages or len(taken) == most or room <= 0:
                    break
                if messages[0].headers or messages[0].timestamp >= until:
                    break
            queue.size -= room_before - room
        return taken

    def _earliest(self, now: float) -> _Queue | None:
        held_until, self.held_until = self.held_until, None
        queues = self._queues.values()
        if any(not queue.messages and queue.fetched < queue.end for queue in queues):
            return None  # What is still to be fetched there may be earlier than all that is here.
        waiting = [queue for queue in queues if queue.messages]
        free = [queue for queue in waiting if not self._is_held(queue)]
        if waiting and not free:
            if held_until is None or now < held_until:
                self.held_until = held_until or now + PATIENCE_SECONDS
                return None
            for queue in waiting:
                queue.heeds_from = queue.fetched
        return min(free or waiting, key=lambda queue: queue.messages[0].timestamp, default=None)

    def _is_held(self, queue: _Queue) -> bool:
        head = queue.messages[0]
        after = pointer(head, AFTER) if head.offset >= queue.heeds_from else None
        if after is None or after[0] not in self._queues:
            return False
        awaited = self._queues[after[0]]
        if awaited.fetched <= after[1]:
            awaited.rests_until = 0.0
        return awaited.next_offset <= after[1]
