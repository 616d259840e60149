"""Checks that each input of a partition is in the journal once, and unchanged.

A transaction ends with the offsets that it read up to, so the two are compared a transaction at a
time, and nothing is remembered for longer.
"""

from collections import Counter
from collections.abc import Callable, Container
from typing import NamedTuple

from tallyard.audit.cursor import Cursor, place_of
from tallyard.audit.difference import difference, name_message
from tallyard.audit.forwarding import Forwarding
from tallyard.audit.lanes import Lanes, Loss, gaps_of, in_order
from tallyard.audit.verdict import Check, Unsound
from tallyard.formats.events import DEFAULT_POOL
from tallyard.formats.human import counted
from tallyard.formats.journal_topic import Checkpoint, Held
from tallyard.formats.wire import UnknownSchema, foreign_headers
from tallyard.kafka.connection import FROM, Connection
from tallyard.kafka.inputs import is_oversized, origin_of, read_input, source_of
from tallyard.kafka.network.partition_reader import PartitionReader
from tallyard.kafka.positions import COMMANDS, LaneId, Positions
from tallyard.kafka.reader import Message
from tallyard.kafka.topics import partition_of
from tallyard.kafka.writer_schemas import WriterSchemas
from tallyard.model.events import Invalid, JournalEvent, Resume
from tallyard.model.record import ENGINE_VERSION, Record, Source


class Shared(NamedTuple):
    """What the checks of all partitions have in common."""

    kafka: Connection
    partitions: int
    reader: PartitionReader
    schemas: WriterSchemas
    forwarding: Forwarding
    tally: Counter[str]
    gaps: list[Loss]
    next_round: Callable[[str], int]


class JournalledInputs:
    """`start` says where the first transaction began to read; None if nothing tells."""

    def __init__(
        self, partition: int, lanes: Lanes, start: Positions | None, shared: Shared
    ) -> None:
        self._partition, self._lanes, self._shared = partition, lanes, shared
        self.earlier: dict[LaneId, range] = {}
        """The retained offsets of each lane that lie before those compared here."""
        self.opening: list[tuple[Source, JournalEvent, Record]] = []
        """The events of a lane's first transaction, if nothing told where it began to read."""
        self._start_is_known = start is not None
        self._offsets = start.offsets if start else {}
        self._cursors: dict[str, Cursor] = {}
        self._journalled: dict[Source, tuple[JournalEvent, Record]] = {}
        self._newly_held: dict[Source, Held] = {}
        waiting = start.held.values() if start else ()
        self._held = {self._source(one): one for some in waiting for one in some}
        self._held_earlier: Container[str] | None = () if start else None
        """The pools that were set aside when a trimmed journal began."""
        for lane, offset in self._offsets.items():
            self._open(lane, offset)

    def follow(self, record: Record) -> None:
        journalled = self._journalled
        sources = record.sources or (None,) * len(record.events)
        if len(sources) != len(record.events):
            raise _fault(record, "it does not name one source for each event")
        for event, source in zip(record.events, sources, strict=True):
            if source is None:
                if type(event) is not Resume:
                    raise _fault(record, f"its event {name_message(event)} came from no input")
            elif source in journalled:
                raise _fault(record, "it takes an input a second time", _place(source))
            else:
                journalled[source] = event, record

    async def checkpoint(self, checkpoint: Checkpoint) -> None:
        self._newly_held |= {self._source(one): one for one in checkpoint.held}
        if not checkpoint.offsets:
            return
        if self._held_earlier is None:
            self._held_earlier = checkpoint.set_aside
        for gap in gaps_of(checkpoint, self._offsets):
            if gap.lane == COMMANDS:
                continue
            self._lanes.replacements[gap.lane] -= gap.replaced
            if gap.replaced or gap.lane not in self._offsets:
                self._open(gap.lane, gap.resumed)
            self._offsets[gap.lane] = gap.resumed
        incomplete, opening = set[str](), set[str]()
        for lane, end in checkpoint.offsets.items():
            if lane not in self._offsets:
                self._open(lane, 0 if self._start_is_known else end)
                opening.update(() if self._start_is_known else [lane])
            if not await self._match_up_to(lane, end):
                incomplete.add(lane)
        self._held |= {at: one for at, one in self._newly_held.items() if one.value is not None}
        self._newly_held.clear()
        for source, (event, record) in self._journalled.items():
            kind = source[0].removeprefix(self._shared.kafka.topic(""))
            if held := self._held.pop(source, None):
                sent = read_input(held.kind, held.value, self._shared.schemas)
                confirm(event, sent, record, _place(source), self._shared)
                continue
            if kind in opening or record.pool in self._held_earlier:
                self.opening.append((source, event, record))
            elif kind in incomplete and kind not in self._cursors:
                self._shared.tally["deleted inputs"] += 1
                continue
            elif kind not in incomplete:
                reason = f"its event {name_message(event)} was journalled before, or never sent"
                raise _fault(record, reason, _place(source))
            self._shared.tally["expired inputs"] += 1
        self._journalled.clear()

    def finish(self) -> None:
        for _, record in self._journalled.values():
            raise _fault(record, "no checkpoint follows it, so no worker committed it")
        for lane in self._cursors:
            _, kind, partition = LaneId.named(lane, self._partition)
            self._shared.forwarding.read_to(kind, partition, self._offsets[lane])
        self._shared.tally["held inputs"] += len(self._held)

    def _source(self, held: Held) -> Source:
        return self._shared.kafka.topic(held.kind), held.partition, held.offset

    def _open(self, lane: str, offset: int) -> None:
        self._offsets[lane] = offset
        if self._lanes.replacements[lane] or (retained := self._lanes.retained.get(lane)) is None:
            return
        id, start, shared = (
            LaneId.named(lane, self._partition),
            max(retained.start, offset),
            self._shared,
        )
        self.earlier[id] = range(retained.start, start)
        place = shared.kafka.topic(id.kind), id.partition
        self._cursors[lane] = Cursor(shared.reader, place, start, retained.stop)
        shared.forwarding.read_from(id.kind, id.partition, start)

    async def _match_up_to(self, lane: str, end: int) -> bool:
        """False if the topic no longer has all that the transaction read of it."""
        start = self._offsets[lane]
        self._offsets[lane] = max(start, end)
        if (cursor := self._cursors.get(lane)) is None:
            return False
        if end > start:
            kind, messages, cursor.end = lane.partition(":")[0], cursor.messages, end
            while (messages and messages[0].offset < end) or await cursor.fill():
                self._match(kind, messages.popleft())
        return self._lanes.retained[lane].start <= start

    def _match(self, kind: str, message: Message) -> None:
        shared, source, record = self._shared, source_of(kind, message), None
        sent = read_input(kind, message.value, shared.schemas)
        if held := self._newly_held.get(source):
            whose = "senders' " * kind.startswith(FROM)
            shared.tally[f"{whose}dropped inputs"] += held.value is None
            is_stand_in = is_oversized(held.value) and is_oversized(message.value)
            if held.value not in (None, message.value or b"") and not is_stand_in:
                reason = f"{name_message(sent)} was changed as it was put by for its pool"
                raise Unsound("inputs", held.pool, None, reason, place_of(message))
        elif found := self._journalled.pop(source, None):
            event, record = found
            confirm(event, sent, record, place_of(message), shared)
        else:
            homes = homes_of(sent, message.value, shared.partitions)
            if homes == (message.partition,) * 2:
                round, name = shared.next_round(sent.pool), name_message(sent)
                reason = f"it is missing, or an input was lost: {name} was read, but is in no round"
                raise Unsound("inputs", sent.pool, round, reason, place_of(message))
            shared.forwarding.passed_on(kind, source, message, homes, sent.pool)
            return
        if (origin := origin_of(message))[1:] != (message.partition, message.offset):
            shared.forwarding.arrived(kind, origin, message, record)


def homes_of(sent: JournalEvent, value: bytes | None, partitions: int) -> tuple[int, int]:
    """Its pool's partition, and where it went if its schema was not yet known then."""
    fallback = DEFAULT_POOL if foreign_headers([value]) else sent.pool
    return partition_of(sent.pool, partitions), partition_of(fallback, partitions)


def confirm(
    event: JournalEvent, sent: JournalEvent, record: Record, place: str, shared: Shared
) -> None:
    """Counts an input, if the journal's `event` is what was `sent`."""
    if event != sent:
        if not _is_excused(event, sent, record):
            reason = difference(event, sent, "the journal has", "the input topic has")
            raise _fault(record, reason, place)
        shared.tally["unconfirmed inputs"] += type(sent) is not Invalid
    shared.tally["inputs"] += 1


def _is_excused(event: JournalEvent, sent: JournalEvent, record: Record) -> bool:
    """Readers' wording and limits change with the version; a worker also rejects an event that
    makes its engine fail, or whose schema was published only later."""
    if type(event) is not Invalid:
        return type(sent) is Invalid and record.engine != ENGINE_VERSION
    failed = event.reason.startswith(("internal error", UnknownSchema.PREFIX))
    return type(sent) is Invalid or failed or record.engine != ENGINE_VERSION


def _fault(record: Record, reason: str, place: str = "") -> Unsound:
    return Unsound("inputs", record.pool, record.seq, reason, place)


def _place(source: Source) -> str:
    return "{} partition {} offset {}".format(*source)


def inputs_check(tally: Counter[str], losses: list[Loss]) -> Check:
    expired, unconfirmed = tally["expired inputs"], tally["unconfirmed inputs"]
    held, dropped, earlier = tally["held inputs"], tally["dropped inputs"], tally["earlier inputs"]
    parts = [f"{counted(tally['inputs'], 'input')} journalled once each, unchanged"]
    parts += [f"{expired:,} more have expired, or began a trimmed journal"] * bool(expired)
    if deleted := tally["deleted inputs"]:
        parts.append(f"{deleted:,} more came on a topic that has since been deleted")
    parts += [f"{unconfirmed:,} were rejected as unreadable, but can be read"] * bool(unconfirmed)
    parts += [f"{held:,} wait for a pool that is set aside"] * bool(held)
    parts += [f"{dropped:,} were dropped while their pool was set aside"] * bool(dropped)
    if turned_away := tally["senders' dropped inputs"]:
        parts.append(f"{turned_away:,} of senders were past a limit, and are on the rejected topic")
    parts += ["others are of trimmed rounds, and were not compared"] * bool(earlier)
    gaps = in_order(loss for loss in losses if loss.kind != COMMANDS)
    parts += [counted(len(gaps), "gap")] * bool(gaps)
    is_partial = unconfirmed or earlier or dropped or deleted or gaps
    return Check("inputs", "partial" if is_partial else "passed", "; ".join(parts), gaps)
