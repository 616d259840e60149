"""Moves the rounds that recovery no longer needs from the journal topic to a file."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from pathlib import Path
from typing import NamedTuple

from tallyard.errors import TallyardError
from tallyard.formats.journal_file import read_journal, write_journal
from tallyard.kafka.connection import Connection
from tallyard.kafka.journal import read_entries, read_snapshots
from tallyard.kafka.reader import TopicReader, blocking, open_topic
from tallyard.kafka.topics import delete_before
from tallyard.ledger.snapshot import load
from tallyard.model.record import Record, chain_hash
from tallyard.model.values import excerpt


class Cut(NamedTuple):
    """The part of a partition's journal that two good snapshots are at or after."""

    start: int
    stop: int
    hashes: dict[str, str]
    """Each pool's head at `stop`, by the snapshot there."""


def archive(kafka: Connection, file: Path) -> int:
    """Returns how many rounds were moved. Nothing is deleted until the file has been read back."""
    if file.exists() or str(file) == "-":
        raise TallyardError(f"{file}: name a new file; an archive is never written over")
    cuts = asyncio.run(_find_cuts(kafka))
    if not cuts:
        return 0
    count = write_journal(file, blocking(_read(kafka, cuts), 32))
    if sum(1 for _ in _verified(read_journal(file), cuts)) != count:
        raise TallyardError(f"{file} does not hold what was written to it; nothing was deleted")
    for partition, cut in cuts.items():
        asyncio.run(delete_before(kafka, "journal", partition, cut.stop))
    return count


async def _find_cuts(kafka: Connection) -> dict[int, Cut]:
    async with open_topic(kafka, "journal") as journal, open_topic(kafka, "snapshots") as snapshots:
        starts = await journal.starts()
        cuts = {number: await _find_cut(snapshots, number, at) for number, at in starts.items()}
    return {number: cut for number, cut in cuts.items() if cut and cut.start < cut.stop}


async def _find_cut(snapshots: TopicReader, partition: int, start: int) -> Cut | None:
    good = []
    async with aclosing(read_snapshots(snapshots, partition)) as newest_first:
        async for stop, _, dumps, *_ in newest_first:
            with suppress(TallyardError):
                good.append(Cut(start, stop, {pool: load(d).hash for pool, d in dumps.items()}))
            if len(good) == 2:
                return good[-1]
    return None


async def _read(kafka: Connection, cuts: dict[int, Cut]) -> AsyncGenerator[Record]:
    starts = {number: cut.start for number, cut in cuts.items()}
    stops = {number: cut.stop for number, cut in cuts.items()}
    async with open_topic(kafka, "journal") as journal:
        async for _, _, item in read_entries(journal, starts, stops):
            if isinstance(item, Record):
                yield item


def _verified(records: Iterator[Record], cuts: dict[int, Cut]) -> Iterator[Record]:
    """Each pool's rounds must chain up, and end where its snapshot goes on."""
    heads: dict[str, str] = {}
    for record in records:
        before = heads.get(record.pool, "" if record.seq == 1 else None)
        if before is not None and record.hash != chain_hash(before, record):
            raise _unsound(record.pool)
        heads[record.pool] = record.hash
        yield record
    expected = {pool: head for cut in cuts.values() for pool, head in cut.hashes.items()}
    for pool, head in heads.items():
        if expected.get(pool) != head:
            raise _unsound(pool)


def _unsound(pool: str) -> TallyardError:
    return TallyardError(
        f"the rounds of pool {excerpt(pool)} do not lead to its snapshot, so nothing was deleted; "
        "`tallyard audit` says more"
    )
