"""Brings the journal's rounds to the timeline: from files, then from the topics for ever."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import aclosing
from functools import partial
from time import monotonic, time_ns

from tallyard.console.pulse import Pulse
from tallyard.console.timeline import Timeline, weight
from tallyard.console.views import Status
from tallyard.errors import TallyardError
from tallyard.history.journal import Journal
from tallyard.history.topics import oldest
from tallyard.kafka.connection import Connection, KafkaUnavailable
from tallyard.kafka.journal import open_newest_snapshot, read_entries
from tallyard.kafka.reader import Offsets, TopicMissing, TopicReader, open_topic
from tallyard.ledger.ledger import Ledger
from tallyard.model.record import Record

log = logging.getLogger(__name__)

BATCH = 500
"""Messages that are applied before a question gets its turn."""
_POLL_SECONDS = 0.25
_RETRY_SECONDS = 2.0
_NEARLY_LIVE_SECONDS = 2.0

Taker = Callable[[list[Record]], None]


class Feed:
    def __init__(self, journal: Journal, timeline: Timeline) -> None:
        self.journal = journal
        self.started = asyncio.Event()
        """Set once the source has proved readable. A fault after that is shown, not raised."""
        self.caught_up = False
        self.fault: str | None = None
        self.gave_up = False
        self._timeline = timeline
        self._offsets: Offsets | None = None
        self._pulse = Pulse(journal.kafka) if journal.kafka else None
        self._read_at: int | None = None

    def clock(self) -> int | None:
        """None for files, whose present is their last round."""
        return time_ns() // 1_000_000 if self.journal.kafka else None

    def status(self) -> Status:
        kafka = self.journal.kafka
        files = ", ".join(os.path.basename(path) for path in self.journal.files)
        return Status(
            source=kafka.topic("journal") if kafka else files,
            follows=kafka is not None and not self.gave_up,
            caught_up=self.caught_up,
            rounds_read=self._timeline.rounds_read,
            fault=self.fault,
            away=self._pulse.away if self._pulse else None,
            workers=self._pulse.workers if self._pulse else None,
            clock=self.clock(),
            read_at=self._read_at,
            pools=[span for _, span in sorted(self._timeline.spans.items())],
        )

    async def run(self) -> None:
        pulse = asyncio.create_task(self._pulse.run()) if self._pulse else None
        try:
            await self._read_files()
            if self.journal.kafka is not None:
                await self._follow(self.journal.kafka)
            self.caught_up = True
        except TallyardError as error:
            if not self._timeline.spans:
                raise
            self.gave_up = True
            self._report(f"{error}. Nothing after that is shown.")
        finally:
            if pulse:
                pulse.cancel()
                await asyncio.wait([pulse])
        self.started.set()

    def _report(self, fault: str | None) -> None:
        if fault != self.fault:
            log.warning("%s", fault or "reading the journal again")
        self.fault = fault

    async def _read_files(self) -> None:
        batches = _batches(Journal(files=self.journal.files).records())
        while batch := await asyncio.to_thread(next, batches, None):
            await self._timeline.in_turn(self._timeline.take, batch)
            self.started.set()

    async def _follow(self, kafka: Connection) -> None:
        while True:
            try:
                async with open_topic(kafka, "journal") as journal:
                    self.started.set()
                    await self._follow_topic(kafka, journal)
            except (KafkaUnavailable, TopicMissing) as error:
                if isinstance(error, KafkaUnavailable) and not self.started.is_set():
                    raise
                self.started.set()
                self._report(str(error))
                await asyncio.sleep(_RETRY_SECONDS)

    async def _follow_topic(self, kafka: Connection, journal: TopicReader) -> None:
        if self._offsets is None:
            self._offsets = await self._beginning(kafka, await journal.starts())
        self._report(None)
        if not self.caught_up:
            await self._catch_up(kafka, journal, self._offsets)
        while True:
            # Asking for the ends, unlike waiting for messages, fails when the brokers are gone.
            asked = self.clock()
            await self._read(journal, self._offsets, self._timeline.take)
            self._read_at = asked
            await asyncio.sleep(_POLL_SECONDS)

    async def _beginning(self, kafka: Connection, starts: Offsets) -> Offsets:
        if any(starts.values()) and not self.journal.files:
            ledgers: dict[str, Ledger] = {}
            async with open_topic(kafka, "snapshots") as snapshots:
                for number in [number for number, start in starts.items() if start]:
                    starts[number], found = await oldest(snapshots, number, starts[number], None)
                    ledgers |= found
            await self._timeline.in_turn(self._timeline.begin, ledgers.values())
        return starts

    async def _catch_up(self, kafka: Connection, journal: TopicReader, offsets: Offsets) -> None:
        ahead = asyncio.create_task(self._look_ahead(kafka, dict(offsets)))
        try:
            began = None
            while began is None or monotonic() - began > _NEARLY_LIVE_SECONDS:
                began = monotonic()
                await self._read(journal, offsets, self._timeline.take)
        finally:
            ahead.cancel()
            await asyncio.wait([ahead])
            await self._timeline.in_turn(self._timeline.stop_looking_ahead)
        self.caught_up = True

    async def _look_ahead(self, kafka: Connection, behind: Offsets) -> None:
        """A month of rounds takes a while to read, and the present should not wait for that."""
        timeline, offsets = self._timeline, {}
        try:
            async with open_topic(kafka, "snapshots") as snapshots:
                for number in behind:
                    restored = await open_newest_snapshot(snapshots, number)
                    if restored.journal_offset >= behind[number]:
                        offsets[number] = restored.journal_offset
                        await timeline.in_turn(timeline.look_ahead, restored.ledgers.values(), ())
            async with open_topic(kafka, "journal") as journal:
                while True:
                    await self._read(journal, offsets, partial(timeline.look_ahead, ()))
                    await asyncio.sleep(_POLL_SECONDS)
        except TallyardError as error:
            log.warning("the present is shown once the past has been read: %s", error)

    async def _read(self, journal: TopicReader, offsets: Offsets, take: Taker) -> None:
        """Up to the present end. `offsets` move only past what has been taken."""
        ends = await journal.ends()
        if any(ends[number] < offset for number, offset in offsets.items()):
            raise TallyardError(f"{journal.topic} has become shorter; start the console again")
        if all(ends[number] == offset for number, offset in offsets.items()):
            return
        batch: list[Record] = []
        reached, size = {}, 0
        async with aclosing(read_entries(journal, dict(offsets), ends)) as entries:
            async for number, offset, item in entries:
                if isinstance(item, Record):
                    batch.append(item)
                    reached[number], size = offset + 1, size + weight(item)
                if size >= BATCH:
                    await self._timeline.in_turn(take, batch)
                    offsets |= reached
                    batch, size = [], 0
        await self._timeline.in_turn(take, batch)
        offsets |= {number: ends[number] for number in offsets}


def _batches(records: Iterator[Record]) -> Iterator[list[Record]]:
    batch: list[Record] = []
    size = 0
    try:
        for record in records:
            batch.append(record)
            size += weight(record)
            if size >= BATCH:
                yield batch
                batch, size = [], 0
    except TallyardError:
        if batch:
            yield batch  # The rounds before the damage are worth showing.
        raise
    if batch:
        yield batch
