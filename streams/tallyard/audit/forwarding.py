"""Checks that an input which came on the wrong partition reached its pool's partition once.

The two ends are read at different times, so they meet in a temporary database, not in memory.
"""

import sqlite3
from collections.abc import Callable
from zlib import crc32

from tallyard.audit.cursor import Cursor, patiently
from tallyard.audit.verdict import Unsound
from tallyard.kafka.connection import FROM, Connection
from tallyard.kafka.inputs import is_oversized, origin_of
from tallyard.kafka.network.partition_reader import PartitionReader
from tallyard.kafka.reader import Message
from tallyard.model.record import Record, Source

_TABLES = """
CREATE TABLE originals (kind, part, at, checksum, home, fallback, pool);
CREATE TABLE copies (kind, part, at, checksum, home, pool, round);
CREATE TABLE spans (kind, part, first, last);
"""
_INDEXES = """
CREATE INDEX by_origin ON originals (kind, part, at);
CREATE INDEX by_lane ON copies (kind, part, home, at);
"""
# A sender can write to its topic what looks like a copy, so there only a loss counts.
_TRUSTED = f"c.kind NOT LIKE '{FROM}%'"
_TWICE = f"""
SELECT pool, max(round), kind, part, at FROM copies c WHERE {_TRUSTED}
GROUP BY kind, part, home, at HAVING count(*) > 1
"""
# Copies before the first that is left may have expired, or be in the trimmed part of the journal.
_LOST = f"""
SELECT o.pool, NULL, o.kind, o.part, o.at FROM originals o
JOIN spans s ON (s.kind, s.part) = (o.kind, o.home)
WHERE NOT EXISTS (SELECT 1 FROM copies c
    WHERE (c.kind, c.part, c.at, c.checksum) = (o.kind, o.part, o.at, o.checksum)
    AND c.home IN (o.home, o.fallback))
AND (s.first = 0 OR EXISTS (SELECT 1 FROM copies c
    WHERE (c.kind, c.part, c.home) = (o.kind, o.part, o.home) AND c.at <= o.at
    AND {_TRUSTED}))
"""
_INVENTED = f"""
SELECT c.pool, c.round, c.kind, c.part, c.at FROM copies c
JOIN spans s ON (s.kind, s.part) = (c.kind, c.part) AND c.at >= s.first AND c.at < s.last
WHERE {_TRUSTED} AND c.round IS NOT NULL AND NOT EXISTS (SELECT 1 FROM originals o
    WHERE (o.kind, o.part, o.at, o.checksum) = (c.kind, c.part, c.at, c.checksum))
"""


class Forwarding:
    def __init__(self, kafka: Connection, reader: PartitionReader) -> None:
        self._kafka, self._reader = kafka, reader
        self._tables = sqlite3.connect("")  # On disk once it outgrows its cache.
        self._tables.executescript(_TABLES)
        self._firsts: dict[tuple[str, int], int] = {}
        self._unread: dict[tuple[str, int], Cursor] = {}

    def read_from(self, kind: str, partition: int, offset: int) -> None:
        self._firsts[kind, partition] = offset

    def read_to(self, kind: str, partition: int, offset: int) -> None:
        first = self._firsts[kind, partition]
        self._tables.execute("INSERT INTO spans VALUES (?,?,?,?)", (kind, partition, first, offset))
        place = self._kafka.topic(kind), partition
        self._unread[kind, partition] = Cursor(self._reader, place, max(first, offset), 0)

    def passed_on(
        self, kind: str, source: Source, message: Message, homes: tuple[int, int], pool: str
    ) -> None:
        """A copy must be on one of `homes`."""
        row = (kind, *source[1:], _checksum(message), *homes, pool)
        self._tables.execute("INSERT INTO originals VALUES (?,?,?,?,?,?,?)", row)

    def arrived(self, kind: str, source: Source, message: Message, record: Record | None) -> None:
        """With no record, for a copy that its worker has not read yet."""
        taken = (record.pool, record.seq) if record else (None, None)
        row = (kind, *source[1:], _checksum(message), message.partition, *taken)
        self._tables.execute("INSERT INTO copies VALUES (?,?,?,?,?,?,?)", row)

    async def check(self, next_round: Callable[[str], int]) -> None:
        self._tables.executescript(_INDEXES)
        async for _ in patiently():
            if not self._tables.execute(_LOST).fetchone():
                break
            await self._read_waiting_copies()
        for query, reason in (
            (_TWICE, "an input from another partition was passed on to its pool twice"),
            (_INVENTED, "it has an input as passed on from another partition, which never was"),
            (_LOST, "an input on the wrong partition never reached its pool"),
        ):
            if row := self._tables.execute(query).fetchone():
                pool, seq, kind, partition, offset = row
                place = f"{self._kafka.topic(kind)} partition {partition} offset {offset}"
                raise Unsound("inputs", pool, seq or (pool and next_round(pool)), reason, place)

    def close(self) -> None:
        self._tables.close()

    async def _read_waiting_copies(self) -> None:
        for (kind, _), cursor in self._unread.items():
            await cursor.reach_further()
            while await cursor.fill():
                message = cursor.messages.popleft()
                if (source := origin_of(message))[1] != message.partition:
                    self.arrived(kind, source, message, None)


def _checksum(message: Message) -> int:
    """One for all that are oversized, since a worker passes on only a stand-in."""
    return -1 if is_oversized(message.value) else crc32(message.value or b"")
