"""Compares the inputs that are still on their topics with rounds that are only in archives.

Archives have no checkpoints to go by, so the inputs wait in a temporary database.
"""

import sqlite3
from collections.abc import Container, Iterable

from tallyard.audit.cursor import Cursor, place_of
from tallyard.audit.difference import name_message
from tallyard.audit.inputs import Shared, confirm, homes_of
from tallyard.audit.verdict import Unsound
from tallyard.kafka.inputs import read_input, source_of
from tallyard.kafka.topics import partition_of
from tallyard.model.events import JournalEvent
from tallyard.model.record import Record, Source

_TABLE = """
CREATE TABLE inputs (topic, part, at, home, kind, value, place);
CREATE INDEX by_source ON inputs (topic, part, at, home);
"""
_FIND = """
SELECT rowid, kind, value, place FROM inputs WHERE (topic, part, at, home) = (?,?,?,?)
ORDER BY rowid LIMIT 1
"""


class ArchivedInputs:
    """`pools` are those that the archives have."""

    def __init__(self, pools: Container[str], shared: Shared) -> None:
        self._pools, self._shared, self._waiting = pools, shared, 0
        self._table = sqlite3.connect("")  # On disk once it outgrows its cache.
        self._table.executescript(_TABLE)

    async def read(self, kind: str, cursor: Cursor) -> None:
        """Takes in what was read before the journal's trimmed beginning."""
        if not self._pools:
            self._shared.tally["earlier inputs"] += await cursor.fill()
            return
        while await cursor.fill():
            message = cursor.messages.popleft()
            row = (
                *source_of(kind, message),
                message.partition,
                kind,
                message.value,
                place_of(message),
            )
            self._table.execute("INSERT INTO inputs VALUES (?,?,?,?,?,?,?)", row)
            self._waiting += 1

    def match(self, source: Source, event: JournalEvent, record: Record) -> bool:
        """False if that input is not among those taken in."""
        home = partition_of(record.pool, self._shared.partitions)
        if not (row := self._table.execute(_FIND, (*source, home)).fetchone()):
            return False
        number, kind, value, place = row
        self._table.execute("DELETE FROM inputs WHERE rowid = ?", (number,))
        self._waiting -= 1
        confirm(event, read_input(kind, value, self._shared.schemas), record, place, self._shared)
        return True

    def check(self, records: Iterable[Record]) -> None:
        for record in records if self._waiting else ():
            for event, source in zip(record.events, record.sources or (), strict=False):
                if source is not None:
                    self.match(source, event, record)
        shared = self._shared
        for home, kind, value, place in self._table.execute(
            "SELECT home, kind, value, place FROM inputs"
        ):
            sent = read_input(kind, value, shared.schemas)
            if homes_of(sent, value, shared.partitions) != (home, home):
                continue  # Its copy is journalled instead.
            if sent.pool in self._pools:
                reason = f"an input was lost: {name_message(sent)} was read, but is in no round"
                raise Unsound("inputs", sent.pool, None, reason, place)
            shared.tally["earlier inputs"] += 1

    def close(self) -> None:
        self._table.close()
