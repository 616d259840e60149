"""The console's copy of the past, in a temporary SQLite file that ends with the process."""

import sqlite3
from collections.abc import Iterable, Iterator
from enum import IntEnum
from threading import Lock
from typing import Any

import cramjam

from tallyard.console.views import Mark, Sample
from tallyard.errors import TallyardError
from tallyard.formats.json_form import record_from_json, to_json
from tallyard.history.moment import Moment
from tallyard.ledger import snapshot
from tallyard.ledger.ledger import Ledger
from tallyard.model.record import Record

LAST = 2**63 - 1
_PAGE = 64

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -16384;
CREATE TABLE rounds (
    pool INT, seq INT, time INT, commands INT, sample BLOB, record BLOB, PRIMARY KEY (pool, seq)
);
CREATE INDEX by_time ON rounds (pool, time, seq);
CREATE INDEX deciding ON rounds (pool, seq) WHERE commands > 0;
CREATE TABLE checkpoints (pool INT, seq INT, ledger BLOB, PRIMARY KEY (pool, seq));
CREATE TABLE mentions (
    pool INT, kind INT, name TEXT, seq INT, PRIMARY KEY (pool, kind, name, seq)
) WITHOUT ROWID;
"""


class Kind(IntEnum):
    CLAIM = 0
    REPORT = 1
    """A node's usage report, or the end of the node."""


class Database:
    """Any thread may use it."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._connection = sqlite3.connect("", check_same_thread=False)
        self._connection.executescript(_SCHEMA)

    def run(self, statement: str, *values: object) -> list[Any]:
        return self._locked(self._connection.execute, statement, values)

    def run_many(self, statement: str, rows: Iterable[tuple[object, ...]]) -> None:
        self._locked(self._connection.executemany, statement, rows)

    def size(self) -> int:
        """In bytes, without pages that are free for use again."""
        pages, free, page = (
            self.run(f"PRAGMA {name}")[0][0]
            for name in ("page_count", "freelist_count", "page_size")
        )
        return int((pages - free) * page)

    def _locked(self, call: Any, statement: str, values: object) -> list[Any]:
        try:
            with self._lock, self._connection:
                return list(call(statement, values))
        except sqlite3.OperationalError as error:
            raise TallyardError(
                f"the console's temporary file: {error}; lower --keep-mb, or set TMPDIR"
            ) from None


class Store:
    """One pool's rounds, with checkpoints to replay them from and an index of names."""

    def __init__(self, database: Database, number: int) -> None:
        self._database, self._pool = database, number
        self._rounds: list[tuple[object, ...]] = []
        self._mentions: list[tuple[object, ...]] = []

    def add(self, sample: Sample, record: Record | None) -> None:
        """Nothing is seen until `flush`. A ledger that came from a snapshot has no record."""
        packed = record and bytes(cramjam.snappy.compress_raw(to_json(record)))
        commands = len(record.commands) if record else 0
        row = (self._pool, sample.round, sample.time, commands, to_json(sample), packed)
        self._rounds.append(row)

    def mention(self, kind: Kind, names: Iterable[str], seq: int) -> None:
        self._mentions += [(self._pool, int(kind), name, seq) for name in names]

    def flush(self) -> None:
        rounds, mentions = self._rounds, self._mentions
        self._rounds, self._mentions = [], []
        self._database.run_many("INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?)", rounds)
        self._database.run_many("INSERT INTO mentions VALUES (?, ?, ?, ?)", mentions)

    def save(self, ledger: Ledger) -> None:
        packed = bytes(cramjam.zstd.compress(snapshot.dump(ledger), level=1))
        self._run("INSERT INTO checkpoints VALUES (?, ?, ?)", ledger.round_seq, packed)

    def load(self, seq: int) -> Ledger | None:
        rows = self._run("SELECT ledger FROM checkpoints WHERE pool = ? AND seq = ?", seq)
        return snapshot.load(bytes(cramjam.zstd.decompress(rows[0][0]))) if rows else None

    def checkpoints(self) -> list[int]:
        return [
            seq for (seq,) in self._run("SELECT seq FROM checkpoints WHERE pool = ? ORDER BY 1")
        ]

    def drop_checkpoints(self, seqs: Iterable[int]) -> None:
        rows = [(self._pool, seq) for seq in seqs]
        self._database.run_many("DELETE FROM checkpoints WHERE pool = ? AND seq = ?", rows)

    def drop_before(self, seq: int) -> None:
        for table in ("checkpoints", "rounds", "mentions"):
            self._run(f"DELETE FROM {table} WHERE pool = ? AND seq < ?", seq)

    def size(self) -> int:
        """Roughly, in bytes."""
        query = "SELECT total(length(record) + length(sample)) FROM rounds WHERE pool = ?"
        return int(self._run(query)[0][0])

    def first(self) -> Mark:
        seq, time = self._run("SELECT seq, time FROM rounds WHERE pool = ? ORDER BY 1 LIMIT 1")[0]
        return Mark(round=seq, time=time)

    def find(self, at: Moment) -> tuple[Mark, bytes] | None:
        """The last round by then, with its `Sample` as JSON."""
        query = "SELECT seq, time, sample FROM rounds WHERE pool = ? AND "
        if at.time is None:
            bound, query = at.round, query + "seq <= ? ORDER BY seq DESC LIMIT 1"
        else:
            bound, query = at.time, query + "time <= ? ORDER BY time DESC, seq DESC LIMIT 1"
        rows = self._run(query, LAST if bound is None else max(-1, min(bound, LAST)))
        return (Mark(round=rows[0][0], time=rows[0][1]), rows[0][2]) if rows else None

    def records(self, after: int, until: int) -> Iterator[Record]:
        query = "SELECT record FROM rounds WHERE pool = ? AND seq > ? AND seq <= ? ORDER BY seq"
        for start in range(after, until, _PAGE):
            for (packed,) in self._run(query, start, min(until, start + _PAGE)):
                if packed is not None:
                    yield record_from_json(bytes(cramjam.snappy.decompress_raw(packed)))

    def naming(self, kind: Kind, name: str, until: int, most: int) -> list[int]:
        """The latest rounds that mention it, newest first."""
        query = "SELECT seq FROM mentions WHERE pool = ? AND kind = ? AND name = ? AND seq <= ?"
        rows = self._run(query + " ORDER BY seq DESC LIMIT ?", int(kind), name, until, most)
        return [seq for (seq,) in rows]

    def deciding(self, until: int, most: int) -> list[int]:
        """The latest rounds that have a command, newest first."""
        query = "SELECT seq FROM rounds INDEXED BY deciding WHERE pool = ? AND commands > 0"
        rows = self._run(query + " AND seq <= ? ORDER BY seq DESC LIMIT ?", until, most)
        return [seq for (seq,) in rows]

    def rounds(self, seqs: Iterable[int]) -> Iterator[Record]:
        for seq in seqs:
            yield from self.records(seq - 1, seq)

    def claims_beginning(self, prefix: str, until: int, most: int) -> list[str]:
        query = (
            "SELECT DISTINCT name FROM mentions WHERE pool = ? AND kind = ? "
            "AND name >= ? AND name < ? AND seq <= ? ORDER BY name LIMIT ?"
        )
        rows = self._run(query, int(Kind.CLAIM), prefix, prefix + "\U0010ffff", until, most)
        return [name for (name,) in rows]

    def _run(self, statement: str, *values: object) -> list[Any]:
        return self._database.run(statement, self._pool, *values)
