"""Follows many partitions at once, and says of each why it gives nothing, if it cannot.

aiokafka's consumer hides such faults, reads a recreated topic from the old offset, and names every
partition in every request. Here each broker has a fetch session, which names only changes.
A broker still looks at all of a session's partitions for each request, so idle ones move to a
second session, whose requests wait long.
"""

import asyncio
import random
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Any, NamedTuple

from aiokafka.errors import CorruptRecordException, KafkaError, for_code

from tallyard.kafka.network.fetch_request import (
    OFFSET_OUT_OF_RANGE,
    Answer,
    FetchRequest,
    Place,
    answers_in,
)
from tallyard.kafka.network.metadata import UNKNOWN_TOPIC, MetadataRequest, Topic
from tallyard.kafka.network.record_batches import Message, committed_messages

POLL_SECONDS = 0.1
NEWS_SECONDS = 0.5
"""`news` returns at least so often."""
CHECK_SECONDS = 2.0
"""How often topics' ids and leaders are looked up."""
_SLOW_SECONDS = 1.0
_IDLE_SECONDS = 5.0
"""A feed that may idle does so after so long a quiet, and its fetches then wait as long."""
_CONNECTIONS = {False: 2, True: 3}
"""A broker answers a connection's requests in order, so each session gets one of its own."""


class Capacity(NamedTuple):
    """A feed that holds more messages or bytes is not fetched, so memory stays bounded."""

    messages: int
    bytes: int
    fetch_bytes: int


class Feed:
    """A partition to follow. The fetcher's thread counts what comes, and the reader what goes."""

    def __init__(self, place: Place, topic_id: str, offset: int, capacity: Capacity) -> None:
        self.place, self.topic_id, self.offset, self.capacity = place, topic_id, offset, capacity
        self.rest_seconds = 0.0
        """Once it has been read to its end, it is not fetched for so long."""
        self.rests_until = 0.0
        self.may_idle, self.active_at = False, 0.0
        self.messages_in = self.bytes_in = self.messages_out = self.bytes_out = 0

    def is_wanted(self, now: float) -> bool:
        return (
            self.rests_until <= now
            and self.messages_in - self.messages_out < self.capacity.messages
            and self.bytes_in - self.bytes_out < self.capacity.bytes
        )


class Fetched(NamedTuple):
    """All of a feed's next committed messages, up to before `stop`."""

    feed: Feed
    stop: int
    end: int
    """How far the partition reached at that moment."""
    messages: list[Message]


class Fault(NamedTuple):
    cause: str
    """One word, for a metric's label. `lost_input` does not mend by itself."""
    text: str


class News(NamedTuple):
    fetched: list[Fetched]
    faults: Mapping[Feed, Fault]
    topics: Mapping[str, Topic]
    """The same object until something in it changes."""


class _Session:
    """What one broker leads, and what it has been told of that."""

    def __init__(self, node: int, is_idle: bool) -> None:
        self.node, self.is_idle = node, is_idle
        self.feeds: dict[Place, Feed] = {}
        self.told: dict[Place, tuple[Feed, int]] = {}
        self.changed: set[Place] = set()
        self.id = self.epoch = 0
        self.heard_at = monotonic()

    def restart(self) -> None:
        self.told, self.changed, self.epoch = {}, set(self.feeds), 0

    def next_request(self) -> FetchRequest | None:
        now, wanted, forgotten, resting = monotonic(), [], [], set()
        for place in self.changed:
            feed = self.feeds.get(place)
            if feed and feed.is_wanted(now):
                self.told[place] = feed, feed.offset
                wanted.append((place, feed.offset, feed.capacity.fetch_bytes))
                continue
            if self.told.pop(place, None):
                forgotten.append(place)
            if feed:
                resting.add(place)
        self.changed = resting
        if not self.told:
            self.epoch = 0
            return None
        random.shuffle(wanted)  # Only the first gets a batch that is over its `fetch_bytes`.
        seconds = _IDLE_SECONDS if self.is_idle and not resting else POLL_SECONDS
        return FetchRequest(wanted, int(1000 * seconds), (self.id, self.epoch), forgotten)

    def answered(self, response: Any) -> None:
        self.id, self.epoch = response.session_id, self.epoch % (2**31 - 1) + 1
        if response.error_code or not self.id:  # The broker has dropped it, or has no room for it.
            self.restart()


class Fetcher:
    """It checks the topics in `names` often, and also finds those that begin with `prefix`."""

    def __init__(self, network: Any, names: Sequence[str], prefix: str) -> None:
        self._network, self._names, self._prefix = network, names, prefix
        self._feeds: dict[Place, Feed] = {}
        self._leaders: dict[Place, _Session] = {}
        self._sessions: dict[tuple[int, bool], _Session] = {}
        self._topics: Mapping[str, Topic] = {}
        self._fetched: list[Fetched] = []
        self._faults: dict[Feed, Fault] = {}
        self._open_transactions: dict[Feed, tuple[int, float]] = {}
        self._arrived, self._checking = asyncio.Event(), asyncio.Lock()
        self._checked_at = 0.0
        self._tasks: set[asyncio.Task[None]] = set()

    def follow(self, feeds: Iterable[Feed]) -> None:
        for feed in feeds:
            if earlier := self._feeds.get(feed.place):
                self.drop([earlier])
            self._feeds[feed.place] = feed
            self._route(feed)

    def drop(self, feeds: Iterable[Feed]) -> None:
        for feed in feeds:
            if self._feeds.get(feed.place) is feed:
                del self._feeds[feed.place]
                self._move(feed, None)
                self._faults.pop(feed, None)
                self._open_transactions.pop(feed, None)

    def start(self) -> None:
        self._begin(self._keep_checking())
        self._begin(self._keep_listing())

    def stop(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def news(self) -> News:
        with suppress(TimeoutError):
            async with asyncio.timeout(NEWS_SECONDS):
                await self._arrived.wait()
        self._arrived.clear()
        for task in self._tasks:
            if task.done() and not task.cancelled():
                task.result()
        fetched, self._fetched = self._fetched, []
        return News(fetched, self._slow_feeds() | self._faults, self._topics)

    def _slow_feeds(self) -> dict[Feed, Fault]:
        long_ago, found = monotonic() - _SLOW_SECONDS, {}
        for feed, (offset, since) in self._open_transactions.items():
            if since < long_ago:
                text = f"a producer's open transaction at offset {offset} holds back what follows"
                found[feed] = Fault("open_transaction", text)
        for (node, is_idle), session in self._sessions.items():
            if session.heard_at < long_ago and not is_idle:
                fault = Fault("broker", f"broker {node}, which leads it, does not answer")
                found |= dict.fromkeys(session.feeds.values(), fault)
        return found

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(asyncio.create_task(work))

    async def _keep_checking(self) -> None:
        while True:
            await self._check(monotonic())
            await asyncio.sleep(CHECK_SECONDS)

    async def _keep_listing(self) -> None:
        while True:
            began = monotonic()
            with suppress(KafkaError):
                await self._look_up(None)
            # Kafka lists all topics or none, which on a large cluster takes a while.
            await asyncio.sleep(max(CHECK_SECONDS, min(20 * (monotonic() - began), 15)))

    async def _check(self, since: float) -> None:
        """Returns once ids and leaders are known as of that moment."""
        async with self._checking:
            while self._checked_at < since:
                began = monotonic()
                try:
                    await self._look_up([*{*self._names, *(f.place[0] for f in self._faults)}])
                    self._checked_at = began
                except KafkaError:
                    self._network.force_metadata_update()
                    await asyncio.sleep(POLL_SECONDS)

    async def _look_up(self, names: list[str] | None) -> None:
        found = (await self._network.ask_metadata(MetadataRequest(names))).topics
        topics = {} if names is None else {n: t for n, t in self._topics.items() if n not in found}
        topics |= {
            name: topic
            for name, topic in found.items()
            if name.startswith(self._prefix) and topic.error != UNKNOWN_TOPIC
        }
        if topics != self._topics:
            self._topics = topics
            for feed in self._feeds.values():
                self._route(feed)
            self._arrived.set()

    def _route(self, feed: Feed) -> None:
        name, number = feed.place
        topic, leader = self._topics.get(name), None
        if topic is None:
            self._faults[feed] = Fault("topic_missing", "the topic is missing")
        elif topic.id and feed.topic_id not in ("", topic.id):
            self._faults[feed] = Fault("lost_input", "the topic was deleted and created again")
        elif topic.error:
            self._faults[feed] = _refusal(topic.error)
        elif number >= len(topic.partitions) or topic.partitions[number].leader < 0:
            self._faults[feed] = Fault("broker", "it has no leader")
        else:
            leader = topic.partitions[number].leader
        if leader is None:
            self._move(feed, None)
        elif feed.place not in self._leaders or self._leaders[feed.place].node != leader:
            self._move(feed, self._session(leader, is_idle=False))
            if feed.may_idle:
                self._session(leader, is_idle=True)

    def _session(self, node: int, is_idle: bool) -> _Session:
        if (node, is_idle) not in self._sessions:
            self._sessions[node, is_idle] = session = _Session(node, is_idle)
            self._begin(self._keep_fetching(session))
        return self._sessions[node, is_idle]

    def _gather_idle(self, idle: _Session) -> None:
        """Between two of its requests, so that no feed is ever left unwatched."""
        busy, long_ago = self._sessions[idle.node, False], monotonic() - _IDLE_SECONDS
        for feed in [x for x in busy.feeds.values() if x.may_idle and x.active_at < long_ago]:
            if feed.place not in busy.changed:
                self._move(feed, idle)

    def _move(self, feed: Feed, session: _Session | None) -> None:
        if self._leaders.get(feed.place) is session:
            return
        if before := self._leaders.pop(feed.place, None):
            del before.feeds[feed.place]
            before.changed.add(feed.place)
        if session:
            self._leaders[feed.place], session.feeds[feed.place] = session, feed
            session.changed.add(feed.place)

    async def _keep_fetching(self, session: _Session) -> None:
        node, connection = session.node, _CONNECTIONS[session.is_idle]
        while True:
            if session.is_idle:
                await asyncio.sleep(POLL_SECONDS)
                self._gather_idle(session)
            if (request := session.next_request()) is None:
                await asyncio.sleep(POLL_SECONDS / (5 if session.feeds else 1))
                session.heard_at = monotonic()
                continue
            try:
                response = await self._network.send(node, request, group=connection)
            except KafkaError:
                session.restart()
                await asyncio.sleep(POLL_SECONDS)
                await self._check(monotonic())
                continue
            session.heard_at = now = monotonic()
            answers = [(*session.told[place], one) for place, one in answers_in(response)]
            session.answered(response)
            # A fetch goes by name. So after any fault or pause, the ids are checked before its
            # messages count.
            doubted = any(one.error or feed in self._faults for feed, _, one in answers)
            await self._check(now if doubted else now - 2 * CHECK_SECONDS)
            for feed, offset, answer in answers:
                if session.feeds.get(feed.place) is feed:
                    if feed.offset == offset:
                        self._take(feed, answer)
                    if feed.offset != offset or feed in self._faults:
                        session.changed.add(feed.place)
                    if session.is_idle and (feed.offset != offset or answer.error):
                        self._move(feed, self._sessions[node, False])

    def _take(self, feed: Feed, answer: Answer) -> None:
        now = monotonic()
        if answer.error:
            self._faults[feed], feed.rests_until = _refusal(answer.error), now + 3 * POLL_SECONDS
            feed.active_at = now
            return
        try:
            messages, stop = committed_messages(
                feed.place, feed.offset, answer.data, answer.aborted
            )
        except CorruptRecordException:
            text = f"a batch after offset {feed.offset} fails its checksum"
            self._faults[feed], feed.rests_until = Fault("broker", text), now + _SLOW_SECONDS
            return
        self._faults.pop(feed, None)
        if not answer.stable <= stop < answer.high_watermark:
            self._open_transactions.pop(feed, None)
        elif self._open_transactions.get(feed, (None,))[0] != stop:
            self._open_transactions[feed] = stop, now
        if stop != feed.offset:
            feed.offset, feed.active_at = stop, now
        feed.messages_in += len(messages)
        feed.bytes_in += sum([len(message.value or b"") for message in messages])
        if messages and stop >= answer.stable:
            feed.rests_until = now + feed.rest_seconds
        self._fetched.append(Fetched(feed, stop, max(stop, answer.stable), messages))
        self._arrived.set()


def _refusal(error: int) -> Fault:
    if error == OFFSET_OUT_OF_RANGE:
        return Fault("lost_input", "it no longer has the next offset")
    return Fault("broker", f"Kafka answers {for_code(error).__name__}")
