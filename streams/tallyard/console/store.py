"""The console's copy of the past, in a temporary SQLite file that ends with the process."""

import sqlite3
from collections.abc import Iterable, Iterator
from threading import Lock
from typing import Any, NamedTuple

import cramjam
import msgspec
from msgspec.structs import replace

from tallyard.console.pool_map import PoolMap
from tallyard.console.views import EndedJob, JobsState, Mark, Sample
from tallyard.errors import TallyardError
from tallyard.formats.json_form import record_from_json, to_json
from tallyard.history.ended_jobs import EndedRow
from tallyard.history.moment import Moment
from tallyard.ledger import snapshot
from tallyard.ledger.ledger import Ledger
from tallyard.model.commands import AnyCommand, Pending
from tallyard.model.record import Record

LAST = 2**63 - 1
_PAGE = 64

_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA cache_size = -16384;
CREATE TABLE rounds (
    pool INT, seq INT, time INT, decides INT, sample BLOB, map BLOB, record BLOB,
    PRIMARY KEY (pool, seq)
);
CREATE INDEX by_time ON rounds (pool, time, seq);
CREATE INDEX deciding ON rounds (pool, seq) WHERE decides;
CREATE TABLE checkpoints (pool INT, seq INT, map BLOB, ledger BLOB, PRIMARY KEY (pool, seq));
CREATE TABLE mentions (
    pool INT, name TEXT, seq INT, PRIMARY KEY (pool, name, seq)
) WITHOUT ROWID;
CREATE TABLE names (
    pool INT, name TEXT, folded TEXT, seq INT, PRIMARY KEY (pool, name)
) WITHOUT ROWID;
CREATE TABLE ends (
    pool INT, seq INT, time INT, name TEXT, folded TEXT, array TEXT, submitted INT,
    user TEXT, state TEXT, row BLOB
);
CREATE INDEX by_array ON ends (pool, array, seq);
"""
_ENDS = "FROM ends WHERE pool = ? AND seq <= ? AND time >= ? AND instr(folded, ?) AND array IS ?"
_maps = msgspec.json.Decoder(PoolMap)
_ended = msgspec.json.Decoder(EndedJob)


class EndFilter(NamedTuple):
    until: int
    """A round."""
    since: int
    """A time."""
    folded: str
    array: str | None
    """That array's tasks, in place of whole jobs."""


def decided_in(record: Record) -> list[AnyCommand]:
    """Not `pending`, which ends a round and under a backlog would hide all else."""
    return [command for command in record.commands if type(command) is not Pending]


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
        self._mentions: list[tuple[int, str, int]] = []
        self._ends: list[tuple[object, ...]] = []

    def add(self, sample: Sample, record: Record | None, redrawn: PoolMap | None) -> None:
        """Nothing is seen until `flush`. A ledger that came from a snapshot has no record."""
        packed = record and bytes(cramjam.snappy.compress_raw(to_json(record)))
        drawn = redrawn and bytes(cramjam.snappy.compress_raw(msgspec.json.encode(redrawn)))
        decides = bool(record and decided_in(record))
        row = (self._pool, sample.round, sample.time, decides, to_json(sample), drawn, packed)
        self._rounds.append(row)

    def mention(self, names: Iterable[str], seq: int) -> None:
        self._mentions += [(self._pool, name, seq) for name in names]

    def add_ends(self, rows: Iterable[EndedRow], seq: int) -> None:
        for row in rows:
            names = row.job, row.job.casefold(), row.array
            facts = row.submitted, row.user, row.state, to_json(row)
            self._ends.append((self._pool, seq, row.ended, *names, *facts))

    def flush(self) -> None:
        rounds, mentions, ends = self._rounds, self._mentions, self._ends
        self._rounds, self._mentions, self._ends = [], [], []
        self._database.run_many("INSERT INTO ends VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", ends)
        self._database.run_many("INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?)", rounds)
        self._database.run_many("INSERT INTO mentions VALUES (?, ?, ?)", mentions)
        names = ((pool, name, name.casefold(), seq) for pool, name, seq in mentions)
        self._database.run_many("INSERT OR IGNORE INTO names VALUES (?, ?, ?, ?)", names)

    def save(self, ledger: Ledger, drawn: PoolMap) -> None:
        parts = (msgspec.json.encode(drawn), snapshot.dump(ledger))
        packed = (bytes(cramjam.zstd.compress(part, level=1)) for part in parts)
        self._run("INSERT INTO checkpoints VALUES (?, ?, ?, ?)", ledger.round_seq, *packed)

    def pool_map(self, seq: int) -> PoolMap | None:
        """None if a round since the checkpoint before it did not keep its changes."""
        query = "SELECT seq, map FROM checkpoints WHERE pool = ? AND seq <= ?"
        for start, packed in self._run(query + " ORDER BY seq DESC LIMIT 1", seq):
            query = "SELECT map FROM rounds WHERE pool = ? AND seq > ? AND seq <= ? ORDER BY seq"
            rounds = [changes for (changes,) in self._run(query, start, seq) if changes]
            if len(rounds) == seq - start:
                found = _maps.decode(bytes(cramjam.zstd.decompress(packed)))
                for changes in rounds:
                    found.update(_maps.decode(bytes(cramjam.snappy.decompress_raw(changes))))
                return found
        return None

    def load(self, seq: int) -> bytes | None:
        """The last checkpoint up to that round."""
        query = "SELECT ledger FROM checkpoints WHERE pool = ? AND seq <= ?"
        rows = self._run(query + " ORDER BY seq DESC LIMIT 1", seq)
        return bytes(cramjam.zstd.decompress(rows[0][0])) if rows else None

    def checkpoints(self, until: int = LAST) -> list[int]:
        query = "SELECT seq FROM checkpoints WHERE pool = ? AND seq <= ? ORDER BY seq"
        return [seq for (seq,) in self._run(query, until)]

    def drop_checkpoints(self, seqs: Iterable[int]) -> None:
        rows = [(self._pool, seq) for seq in seqs]
        self._database.run_many("DELETE FROM checkpoints WHERE pool = ? AND seq = ?", rows)

    def drop_before(self, seq: int) -> None:
        for table in ("checkpoints", "rounds", "mentions", "ends"):
            self._run(f"DELETE FROM {table} WHERE pool = ? AND seq < ?", seq)
        self._run(
            "DELETE FROM names WHERE pool = ?1 "
            "AND name NOT IN (SELECT name FROM mentions WHERE pool = ?1)"
        )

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

    def naming(self, name: str, until: int, most: int) -> list[int]:
        """The latest rounds that mention it, newest first."""
        query = "SELECT seq FROM mentions WHERE pool = ? AND name = ? AND seq <= ?"
        rows = self._run(query + " ORDER BY seq DESC LIMIT ?", name, until, most)
        return [seq for (seq,) in rows]

    def deciding(self, until: int, most: int) -> list[int]:
        """The latest rounds that decided something, newest first."""
        query = "SELECT seq FROM rounds INDEXED BY deciding WHERE pool = ? AND decides"
        rows = self._run(query + " AND seq <= ? ORDER BY seq DESC LIMIT ?", until, most)
        return [seq for (seq,) in rows]

    def rounds(self, seqs: Iterable[int]) -> Iterator[Record]:
        for seq in seqs:
            yield from self.records(seq - 1, seq)

    def claims_holding(self, text: str, until: int, most: int) -> tuple[list[str], int]:
        """The shortest names that hold this text, in any case, and how many there are in all."""
        query = (
            "SELECT name, count(*) OVER () FROM names WHERE pool = ? "
            "AND instr(folded, ?) AND seq <= ? ORDER BY length(name), name LIMIT ?"
        )
        rows = self._run(query, text.casefold(), until, most)
        return [name for name, _ in rows], rows[0][1] if rows else 0

    def count_ends(self, wanted: EndFilter) -> list[tuple[str | None, JobsState, int]]:
        """By user and state."""
        return self._run(f"SELECT user, state, count(*) {_ENDS} GROUP BY user, state", *wanted)

    def ends(
        self, wanted: EndFilter, user: str | None, state: str | None, offset: int, limit: int
    ) -> tuple[list[EndedJob], int]:
        """A page, newest first, and how many there are in all."""
        where = f"{_ENDS} AND user IS coalesce(?, user) AND state = coalesce(?, state)"
        query = f"SELECT row {where} ORDER BY seq DESC, rowid DESC LIMIT ? OFFSET ?"
        page = [
            _ended.decode(row) for (row,) in self._run(query, *wanted, user, state, limit, offset)
        ]
        [(total,)] = self._run(f"SELECT count(*) {where}", *wanted, user, state)
        return [replace(each, tasks=self._count_tasks(each)) for each in page], total

    def _count_tasks(self, job: EndedJob) -> int:
        query = "SELECT count(*) FROM ends WHERE pool = ? AND array = ? AND submitted IS ?"
        return int(self._run(query, job.job, job.submitted)[0][0])

    def _run(self, statement: str, *values: object) -> list[Any]:
        return self._database.run(statement, self._pool, *values)
