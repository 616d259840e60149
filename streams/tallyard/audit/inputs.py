"""Checks that each input of a partition is in the journal once, and unchanged.

A transaction ends with the offsets that it read up to, so the two are compared a transaction at a
time, and nothing is remembered for longer.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tallyard.audit.cursor import Cursor, place_of
from tallyard.audit.difference import difference, name_message
from tallyard.audit.forwarding import Forwarding
from tallyard.audit.verdict import Check, Unsound, counted
from tallyard.formats.confluent import Registry
from tallyard.kafka.inputs import read_input, source_of
from tallyard.kafka.reader import Message
from tallyard.kafka.topics import partition_of
from tallyard.model.events import Invalid, JournalEvent, Resume
from tallyard.model.record import ENGINE_VERSION, Record, Source


class Shared(NamedTuple):
    """What the checks of all partitions have in common."""

    partitions: int
    registry: Registry | None
    forwarding: Forwarding
    tally: Counter[str]
    next_round: Callable[[str], int]


class JournalledInputs:
    """`offsets` is where the first transaction began to read; None if nothing tells."""

    def __init__(
        self,
        partition: int,
        open_cursor: Callable[[str, int], Cursor],
        retained: Mapping[str, int],
        offsets: dict[str, int] | None,
        shared: Shared,
    ) -> None:
        self._partition, self._retained, self._shared = partition, retained, shared
        self.earlier: dict[str, range] = {}
        """The retained offsets of each topic that lie before those compared here."""
        self.opening: list[tuple[Source, JournalEvent, Record]] = []
        """The first transaction's events, if nothing told where it began to read."""
        self._open_cursor = open_cursor
        self._cursors: dict[str, Cursor] = {}
        self._offsets: dict[str, int] = {}
        self._journalled: dict[Source, tuple[JournalEvent, Record]] = {}
        if offsets is not None:
            self._begin(offsets)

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

    async def checkpoint(self, offsets: dict[str, int]) -> None:
        whole = {kind: self._retained[kind] <= at for kind, at in self._offsets.items()}
        if not self._cursors:
            self._begin(offsets)
        for kind, cursor in self._cursors.items():
            if (end := offsets.get(kind, 0)) > self._offsets[kind]:
                self._offsets[kind], messages = end, cursor.messages
                if cursor.end < end:
                    await cursor.reach_further()
                while (messages or await cursor.fill()) and messages[0].offset < end:
                    self._match(kind, messages.popleft())
        for source, (event, record) in self._journalled.items():
            if whole and whole.get(source[0].rpartition(".")[2], True):
                reason = f"its event {name_message(event)} was journalled before, or never sent"
                raise _fault(record, reason, _place(source))
            if not whole:
                self.opening.append((source, event, record))
            self._shared.tally["expired inputs"] += 1
        self._journalled.clear()

    def finish(self) -> None:
        for _, record in self._journalled.values():
            raise _fault(record, "no checkpoint follows it, so no worker committed it")
        for kind, offset in self._offsets.items():
            self._shared.forwarding.read_to(kind, self._partition, offset)

    async def close(self) -> None:
        for cursor in self._cursors.values():
            await cursor.close()

    def _begin(self, offsets: Mapping[str, int]) -> None:
        for kind, first in self._retained.items():
            self._offsets[kind] = offsets.get(kind, 0)
            start = max(first, self._offsets[kind])
            self.earlier[kind] = range(first, start)
            self._cursors[kind] = self._open_cursor(kind, start)
            self._shared.forwarding.read_from(kind, self._partition, start)

    def _match(self, kind: str, message: Message) -> None:
        shared, source = self._shared, source_of(message)
        sent = read_input(kind, message.value, shared.registry)
        found = self._journalled.pop(source, None)
        if found is None:
            home = partition_of(sent.pool, shared.partitions)
            if home == self._partition:
                round, name = shared.next_round(sent.pool), name_message(sent)
                reason = f"it is missing, or an input was lost: {name} was read, but is in no round"
                raise Unsound("inputs", sent.pool, round, reason, place_of(message))
            shared.forwarding.passed_on(kind, source, message, home, sent.pool)
            return
        event, record = found
        confirm(event, sent, record, place_of(message), shared)
        if source[1:] != (message.partition, message.offset):
            shared.forwarding.arrived(kind, source, message, record)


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
    makes its engine fail."""
    if type(event) is not Invalid:
        return type(sent) is Invalid and record.engine != ENGINE_VERSION
    failed = event.reason.startswith("internal error")
    return type(sent) is Invalid or failed or record.engine != ENGINE_VERSION


def _fault(record: Record, reason: str, place: str = "") -> Unsound:
    return Unsound("inputs", record.pool, record.seq, reason, place)


def _place(source: Source) -> str:
    return "{} partition {} offset {}".format(*source)


def inputs_check(tally: Counter[str]) -> Check:
    expired, unconfirmed = tally["expired inputs"], tally["unconfirmed inputs"]
    parts = [f"{counted(tally['inputs'], 'input')} journalled once each, unchanged"]
    parts += [f"{expired:,} more have expired, or began a trimmed journal"] * bool(expired)
    parts += [f"{unconfirmed:,} were rejected as unreadable, but can be read"] * bool(unconfirmed)
    earlier = bool(tally["earlier inputs"])
    parts += ["others are of trimmed rounds, and were not compared"] * earlier
    return Check("inputs", "partial" if unconfirmed or earlier else "passed", "; ".join(parts))
