"""A partition's input that has been fetched and not yet decided, and the order to take it in.

Kafka orders each topic, but not one against another. Messages are taken by their timestamps,
which the broker gives; an `AFTER` header overrules them. A sender holds up nobody: nothing waits
for its lanes, and it gets only so much into each transaction.
"""

from collections import deque
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from math import inf

from tallyard.kafka.inputs import AFTER, pointer
from tallyard.kafka.network.fetch_request import Place
from tallyard.kafka.network.fetcher import Capacity, Feed, Fetched
from tallyard.kafka.positions import LaneId
from tallyard.kafka.reader import Message
from tallyard.model.events import INPUT_TOPICS

CAPACITY = Capacity(20_000, 16 << 20, 512 << 10)
SENDER_CAPACITY = Capacity(2000, 1 << 20, 32 << 10)
TURN_MESSAGES, TURN_BYTES = 100, 256 << 10
"""What one lane of a sender may put into one transaction."""
PATIENCE_SECONDS = 2.0
"""How long a message waits for one that its `AFTER` names and that the broker does not show."""
USAGE_REST_SECONDS = 0.5
"""A steady trickle of reports would otherwise cost a fetch and a transaction for every few."""
_SLICE_BYTES = 1 << 20


class Lane(Feed):
    """`on_fetched` is given all that comes for it."""

    def __init__(
        self,
        id: LaneId,
        place: Place,
        topic_id: str,
        unread: range,
        on_fetched: Callable[["Lane", Fetched], None],
    ) -> None:
        self.is_trusted = id.kind in INPUT_TOPICS
        capacity = CAPACITY if self.is_trusted else SENDER_CAPACITY
        super().__init__(place, topic_id, unread.start, capacity)
        self.id, self.kind, self.on_fetched = id, id.kind, on_fetched
        self.rank = INPUT_TOPICS.index(id.kind) if self.is_trusted else 9, id.partition
        """Breaks ties of time."""
        self.may_idle = not self.is_trusted
        self.rest_seconds = USAGE_REST_SECONDS * (id.kind == "usage")
        self.messages: deque[Message] = deque()
        self.fetched, self.end = unread.start, unread.stop
        self.unresolved: deque[tuple[Fetched, set[bytes]]] = deque()
        """What has come, and waits for these schemas to be looked up."""
        self.is_faulty = False
        self.held_since: float | None = None
        self.heeds_from = 0
        """Before this offset, `AFTER` headers have used up their patience."""

    @property
    def next_offset(self) -> int:
        return self.messages[0].offset if self.messages else self.fetched

    @property
    def is_behind(self) -> bool:
        """Whether what it cannot give yet may be earlier than all that the others have."""
        if self.messages:
            return False
        return bool(self.unresolved) or (self.fetched < self.end and not self.is_faulty)


class Inbox:
    def __init__(self, partition: int) -> None:
        self.lanes: dict[str, Lane] = {}
        self.is_holding = False
        """Whether to call `take` again soon, even if nothing is fetched before."""
        self._partition = partition
        self.trusted: list[Lane] = []
        self._moved: set[Lane] = set()
        self._ready: set[Lane] = set()
        """The lanes with messages that have not used up their turn."""
        self._turns: dict[Lane, tuple[int, int]] = {}
        """The messages and bytes that senders' lanes have left of this transaction."""

    def open(self, lane: Lane) -> None:
        self.lanes[lane.id.name] = lane
        if lane.is_trusted:
            self.trusted.append(lane)

    def close(self, lane: Lane) -> None:
        """For a sender's lane that is settled."""
        del self.lanes[lane.id.name]

    @property
    def has_moved(self) -> bool:
        """Markers and aborted messages move a lane too, with nothing to decide."""
        return bool(self._moved)

    def is_settled(self, lane: Lane) -> bool:
        """Whether a checkpoint has covered all that was fetched for it."""
        return not (lane.messages or lane.unresolved or lane in self._moved)

    def add(self, lane: Lane, fetched: Fetched) -> None:
        lane.messages.extend(fetched.messages)
        if fetched.messages and min(self._turns.get(lane, (1,))) > 0:
            self._ready.add(lane)
        if (lane.fetched, lane.end) != (fetched.stop, fetched.end):
            lane.fetched, lane.end = fetched.stop, fetched.end
            self._moved.add(lane)

    def next_transaction(self) -> set[Lane]:
        """Gives senders a new turn. Returns the lanes whose next offset may have changed."""
        self._ready.update(lane for lane in self._turns if lane.messages)
        self._turns.clear()
        moved, self._moved = self._moved, set()
        return moved

    @property
    def is_blocked(self) -> bool:
        return any(lane.is_behind for lane in self.trusted)

    def backlog(self) -> int:
        return sum(max(0, lane.end - lane.next_offset) for lane in self.lanes.values())

    def oldest_ms(self) -> int | None:
        """A sender that floods waits only for itself, so its lanes do not count."""
        heads = [lane.messages[0] for lane in self.trusted if lane.messages]
        return min([message.timestamp for message in heads], default=None)

    def take(self, most: int, now: float) -> list[tuple[str, Message]]:
        """Up to `most` messages or about a megabyte, each with its kind of topic."""
        taken: list[tuple[str, Message]] = []
        self.is_holding = False
        if self.is_blocked:
            return taken
        heap = [_entry(lane) for lane in self._ready]
        heapify(heap)
        room, held = _SLICE_BYTES, []
        while heap and len(taken) < most and room > 0:
            lane = heappop(heap)[-1]
            if lane.is_trusted and lane.messages[0].headers and self._is_held(lane, now):
                held.append(lane)
                continue
            for other in held:
                heappush(heap, _entry(other))
            held.clear()
            until = heap[0][0] + (lane.rank < heap[0][1]) if heap else inf
            left = (
                (most, room)
                if lane.is_trusted
                else self._turns.get(lane, (TURN_MESSAGES, TURN_BYTES))
            )
            before = len(taken)
            size = self._take_run(
                lane, until, min(left[0], most - before), min(left[1], room), taken
            )
            room -= size
            if not lane.is_trusted:
                self._turns[lane] = left = left[0] - len(taken) + before, left[1] - size
            if lane.messages and min(left) > 0:
                heappush(heap, _entry(lane))
                continue
            self._ready.remove(lane)
            if lane.is_trusted and lane.is_behind:
                break
        self.is_holding = bool(held)
        return taken

    def _take_run(
        self, lane: Lane, until: float, most: int, room: int, taken: list[tuple[str, Message]]
    ) -> int:
        """Takes at least one. Returns their size."""
        kind, messages, count, size = lane.kind, lane.messages, 0, 0
        while True:
            message = messages.popleft()
            taken.append((kind, message))
            count += 1
            size += len(message.value or b"")
            if not messages or count == most or size >= room:
                break
            if messages[0].headers or messages[0].timestamp >= until:
                break
        lane.messages_out += count
        lane.bytes_out += size
        lane.held_since = None
        self._moved.add(lane)
        return size

    def _is_held(self, lane: Lane, now: float) -> bool:
        head = lane.messages[0]
        if head.offset < lane.heeds_from or (after := pointer(head, AFTER)) is None:
            return False
        awaited = self.lanes.get(LaneId.of(after[0], head.partition, self._partition).name)
        if awaited is None or awaited is lane or awaited.next_offset > after[1]:
            return False
        if awaited.fetched <= after[1] and not awaited.is_faulty:
            awaited.rests_until = 0.0
        is_coming = after[1] < awaited.end and awaited.held_since is None
        if lane.held_since is None or is_coming or awaited.is_faulty:
            lane.held_since = now
        if now < lane.held_since + PATIENCE_SECONDS:
            return True
        lane.heeds_from = lane.fetched
        return False


def _entry(lane: Lane) -> tuple[int, tuple[int, int], str, Lane]:
    return lane.messages[0].timestamp, lane.rank, lane.kind, lane
