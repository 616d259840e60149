"""Fills a partition's inbox: opens its lanes, finds writers' schemas, and watches for faults."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import Protocol, cast

from tallyard.agents.inbox import Inbox, Lane
from tallyard.agents.recovery import Resumption
from tallyard.errors import TallyardError
from tallyard.formats.journal_topic import Gap
from tallyard.kafka.connection import Connection
from tallyard.kafka.network.fetcher import Fault, Feed, Fetched, News
from tallyard.kafka.network.metadata import Topic
from tallyard.kafka.positions import LaneId, describe_gap, lanes_of, retained_by
from tallyard.kafka.topics import (
    JSON_COMMANDS,
    by_kind,
    existing_topics,
    missing_text,
    sender_of,
    shortage,
)
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.events import INPUT_TOPICS

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_UNHEARD = Fault("broker", "nothing is being fetched")


class Feeds(Protocol):
    """The worker's fetcher, as seen from another thread."""

    def follow(self, feeds: Sequence[Feed]) -> None: ...

    def drop(self, feeds: Sequence[Feed]) -> None: ...


class Intake:
    """`wake` is called whenever there may be more to take."""

    def __init__(
        self,
        kafka: Connection,
        partition: int,
        partitions: int,
        feeds: Feeds,
        resumption: Resumption,
        wake: Callable[[], None],
    ) -> None:
        self.inbox, self.schemas = Inbox(partition), WriterSchemas(kafka)
        self.offsets, self.topic_ids = resumption.positions.offsets, resumption.positions.topic_ids
        """As of the last call of `advance`."""
        self.doubt: str | None = None
        """Why only a recovery can tell where to go on."""
        self._kafka, self._partition, self._partitions = kafka, partition, partitions
        self._feeds, self._resumption, self._wake = feeds, resumption, wake
        self._gaps = list(resumption.gaps)
        self._written_ids = {JSON_COMMANDS: ""} | {
            kind: topic.id for kind, topic in resumption.topics.items() if kind not in INPUT_TOPICS
        }
        self._too_small: set[str] = set()
        self._listed: Mapping[str, Topic] | None = None
        self._missing: list[str] = []
        self._heard_at = monotonic()
        self._faults: dict[object, tuple[float, Fault]] = {}
        self._lookup_faults: dict[Lane, tuple[float, Fault]] = {}
        self._positions = resumption.positions
        self._skipping: asyncio.Task[None] | None = None
        self._lookups: dict[Lane, asyncio.Task[None]] = {}

    def start(self) -> None:
        topics, unread = self._resumption.topics, self._resumption.unread
        self._feeds.follow(
            [self._open(id, topics[id.kind].id, span) for id, span in unread.items()]
        )
        for gap in self._gaps:
            self._forget_if_vanished(gap.lane)

    def close(self) -> None:
        self._feeds.drop(list(self.inbox.lanes.values()))
        for task in filter(None, [*self._lookups.values(), self._skipping]):
            task.cancel()

    @property
    def has_advanced(self) -> bool:
        """Whether a checkpoint would say something new."""
        return bool(self._gaps) or self.inbox.has_moved

    def advance(self) -> tuple[dict[str, int], dict[str, str], list[Gap]]:
        """A checkpoint's offsets, topic ids and gaps, for all that has been taken so far."""
        gaps, self._gaps, open_lanes = self._gaps, [], self.inbox.lanes
        lanes = [*(open_lanes[kind] for kind in INPUT_TOPICS), *self.inbox.next_transaction()]
        lanes += [open_lanes[gap.lane] for gap in gaps if gap.lane in open_lanes]
        offsets = {lane.id.name: lane.next_offset for lane in lanes}
        current = self._written_ids | {lane.id.name: lane.topic_id for lane in lanes}
        ids = {name: id for name, id in current.items() if self.topic_ids.get(name, "") != id}
        for name in [gap.lane for gap in gaps if gap.lane not in current]:
            offsets[name], ids[name] = 0, ""
        self.offsets |= offsets
        self.topic_ids |= ids
        return offsets, ids, gaps

    def faults(self, seconds: float) -> list[Fault]:
        """Those that have kept input away for so long."""
        since = monotonic() - seconds
        found = [(self._heard_at, _UNHEARD), *self._faults.values()]
        found += [fault for lane, fault in self._lookup_faults.items() if lane.is_trusted]
        return [fault for began, fault in found if began < since]

    def hear(self, news: News) -> None:
        """Call it a few times a second. What is fetched goes to each lane directly."""
        self._heard_at = now = monotonic()
        if news.topics is not self._listed:
            self._listed = news.topics
            self._see_topics(by_kind(self._kafka, news.topics))
        faults: dict[object, Fault] = {
            kind: Fault("topic_missing", missing_text(self._kafka, kind)) for kind in self._missing
        }
        for lane in self.inbox.trusted:
            fault = news.faults.get(lane)
            if lane.is_faulty != (fault is not None):
                lane.is_faulty = fault is not None
                self._wake()
            if fault and lane.kind not in self._missing:
                text = "{} partition {}: {}".format(*lane.place, fault.text)
                faults[lane] = fault._replace(text=text)
                if fault.cause == "lost_input":
                    self._raise_doubt(text)
        if news.faults and (self._skipping is None or self._skipping.done()):
            lanes = [
                cast(Lane, x) for x, fault in news.faults.items() if fault.cause == "lost_input"
            ]
            if lost := [
                x for x in lanes if not x.is_trusted and self.inbox.lanes.get(x.id.name) is x
            ]:
                self._skipping = asyncio.create_task(self._skip_lost_input(lost))
        self._faults = {
            key: (self._faults.get(key, (now,))[0], fault) for key, fault in faults.items()
        }

    async def _skip_lost_input(self, lanes: list[Lane]) -> None:
        """What one sender has lost must stop nobody else, so the gap needs no operator's word."""
        with suppress(TallyardError):
            topics = await existing_topics(self._kafka, {lane.kind for lane in lanes})
            present = set(lanes_of(topics, self._partition, self._partitions))
            ids = [lane.id for lane in lanes if lane.id in present]
            for id, retained in (await retained_by(self._kafka, ids)).items():
                lane, topic = self.inbox.lanes.get(id.name), topics[id.kind]
                if lane is None or not self._is_recorded(lane):
                    continue
                if gap := self._positions.gap(id.name, topic.id, retained):
                    self._accept(gap)
                start = gap.resumed if gap else lane.next_offset
                self._feeds.follow([self._open(id, topic.id, range(start, retained.stop))])
        await asyncio.sleep(_RETRY_SECONDS)

    def _is_recorded(self, lane: Lane) -> bool:
        return self.inbox.is_settled(lane) and all(gap.lane != lane.id.name for gap in self._gaps)

    def _accept(self, gap: Gap) -> None:
        log.warning("%s", describe_gap(self._kafka, self._partition, gap))
        self._gaps.append(gap)

    def _forget_if_vanished(self, name: str) -> None:
        """Should its partition be added again, the lane begins anew."""
        if name in self.offsets and name not in self.inbox.lanes:
            self.offsets[name], self.topic_ids[name] = 0, ""

    def _raise_doubt(self, text: str) -> None:
        self.doubt = text
        self._wake()

    def _see_topics(self, topics: Mapping[str, Topic]) -> None:
        self._missing = [kind for kind in self._resumption.topics if kind not in topics]
        for kind, before in self._resumption.topics.items():
            if topics.get(kind, before).id != before.id:
                self._raise_doubt(f"{self._kafka.topic(kind)} was deleted and created again")
        present, new = list(lanes_of(topics, self._partition, self._partitions)), []
        self._see_senders({k: one for k, one in topics.items() if sender_of(k)}, set(present))
        for id in present:
            if id.name not in self.inbox.lanes:
                offset = self.offsets.get(id.name, 0)
                topic_id = self.topic_ids.get(id.name) or topics[id.kind].id
                new.append(self._open(id, topic_id, range(offset, offset)))
        self._feeds.follow(new)

    def _see_senders(self, topics: Mapping[str, Topic], present: set[LaneId]) -> None:
        """A sender's topic may be too small, from the start or since it was created again."""
        count = self._partitions
        for lane in [x for x in self.inbox.lanes.values() if x.kind in topics]:
            if lane.id in present:
                continue
            if self._is_recorded(lane):
                self._feeds.drop([lane])
                self.inbox.close(lane)
            else:
                self._listed = None  # To look again.
        for gap in self._positions.vanished(topics, self._partition, count):
            if gap.lane not in self.inbox.lanes:
                self._accept(gap)
                self._forget_if_vanished(gap.lane)
        too_small = {kind for kind, topic in topics.items() if len(topic.partitions) < count}
        for kind in too_small - self._too_small if self._partition == 0 else ():
            log.error("%s", shortage(self._kafka, kind, len(topics[kind].partitions), count))
        self._too_small = too_small

    def _open(self, id: LaneId, topic_id: str, unread: range) -> Lane:
        place = self._kafka.topic(id.kind), id.partition
        self.inbox.open(lane := Lane(id, place, topic_id, unread, self._on_fetched))
        return lane

    def _on_fetched(self, lane: Lane, fetched: Fetched) -> None:
        if self.inbox.lanes.get(lane.id.name) is not lane:
            return
        unknown = self.schemas.unknown(message.value for message in fetched.messages)
        if unknown or lane.unresolved:
            lane.unresolved.append((fetched, unknown))
            if lane not in self._lookups:
                self._lookups[lane] = asyncio.create_task(self._resolve(lane))
        else:
            self.inbox.add(lane, fetched)
            self._wake()

    async def _resolve(self, lane: Lane) -> None:
        while waiting := list(lane.unresolved):
            slow = Fault("schemas", "{} partition {}: looking up schemas".format(*lane.place))
            began, _ = self._lookup_faults.setdefault(lane, (monotonic(), slow))
            try:
                await self.schemas.learn(header for _, unknown in waiting for header in unknown)
            except Exception as error:
                text = str(error) if isinstance(error, TallyardError) else repr(error)
                self._lookup_faults[lane] = began, Fault("schemas", text)
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for _ in waiting:
                self.inbox.add(lane, lane.unresolved.popleft()[0])
            del self._lookup_faults[lane]
            self._wake()
            if not lane.is_trusted:
                await asyncio.sleep(_RETRY_SECONDS)  # Each look-up opens a connection.
        del self._lookups[lane]


def deliver(fetched: Sequence[Fetched]) -> None:
    for one in fetched:
        lane = cast(Lane, one.feed)
        lane.on_fetched(lane, one)
